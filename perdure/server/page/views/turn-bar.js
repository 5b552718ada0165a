// What the latest turn is doing, what can be done about it, and what waits behind it.
import { $, excerpt, focusComposer, h, keyedList, oneAtATime, setText } from "../dom.js";
import { say, unsay } from "../i18n.js";
import { icon } from "../icons.js";
import { attempt } from "./notices.js";

const QUEUED_CHARS = 200;
const REASON_CHARS = 300;
const SHOWN_STATES = ["running", "suspended", "interrupted", "failed"];

export class TurnBar {
  #chat = null;
  #tick;
  #showWaiting = keyedList(
    $("waiting"),
    (input) => input.id,
    (input) => this.#waitingRow(input),
  );

  constructor() {
    const commands = {
      pause: (turn) => ["/interrupt", { run_id: turn.runId }],
      resume: (turn) => [`/turns/${encodeURIComponent(turn.turnId)}/resume`],
      cancel: (turn) => ["/cancel", { turn_id: turn.turnId }],
    };
    for (const [id, command] of Object.entries(commands)) {
      $(id).onclick = () => this.#send(...command(this.#chat.conversation.latestTurn));
    }
  }

  show(chat) {
    this.#chat = chat;
    const { latestTurn: turn, pending, waiting, status = "idle" } = chat.conversation ?? {};
    const focused = document.activeElement;
    const stopping = status === "running" && turn.stopping;

    $("turn").hidden = !SHOWN_STATES.includes(status);
    $("turn").dataset.status = status;
    if (!$("turn").hidden) say($("turn-state"), `turn.${stopping || status}`);
    this.#showRetry(status === "running" && !stopping ? chat.conversation.retries : null);
    $("pause").hidden = status !== "running";
    $("pause").ariaDisabled = Boolean(stopping);
    $("resume").hidden = !["interrupted", "failed"].includes(status) || pending.size > 0;
    say($("resume-text"), status === "failed" ? "tryAgain" : "resume");
    $("cancel").hidden = status === "failed";

    // In the order of their use: steers and context join this turn, and tasks follow it.
    const isTask = (input) => input.kind === "submit";
    const inputs = [...(waiting?.values() ?? [])].sort((a, b) => isTask(a) - isTask(b));
    const parked = ["suspended", "interrupted"].includes(status);
    $("queue").hidden = inputs.length === 0;
    say($("queue-title"), parked ? "queue.parked" : "queue", { count: inputs.length });
    this.#showWaiting(inputs);

    if (focused?.matches("#turn *, .waiting *") && !focused.checkVisibility()) {
      const successor =
        focused.isConnected &&
        $("turn").querySelector("#pause:not([hidden]), #resume:not([hidden])");
      if (successor && !$("turn").hidden) successor.focus();
      else focusComposer();
    }
  }

  showSpeakers(chat) {
    const speakers = chat.conversation?.status === "running" ? chat.team.speakers : [];
    const [agent] = speakers;
    if (speakers.length > 1) say($("speakers"), "speaking.many", { count: speakers.length });
    else if (agent) say($("speakers"), "speaking", { agent });
    else unsay($("speakers"));
  }

  /** A backoff can last minutes, in which the turn would look hung. */
  #showRetry(retries) {
    clearTimeout(this.#tick);
    const [next] = [...(retries?.values() ?? [])].sort((a, b) => a.retryAt - b.retryAt);
    $("retry-reason").hidden = !next;
    if (!next) return;
    setText($("retry-reason"), excerpt(next.reason, REASON_CHARS));
    const wait = next.retryAt - Date.now();
    const seconds = Math.ceil(wait / 1000);
    say($("turn-state"), wait > 0 ? "turn.retry" : "turn.retrying", { seconds });
    if (wait > 0) this.#tick = setTimeout(() => this.#showRetry(retries), wait % 1000 || 1000);
  }

  #send(path, body) {
    const chat = this.#chat;
    return attempt(chat, () => chat.command(path, body));
  }

  #waitingRow({ kind, turnId, text }) {
    const onclick = oneAtATime(() => this.#send("/cancel", { turn_id: turnId }));
    return h(
      "li.waiting",
      { "data-kind": kind },
      h("span.tag", { phrase: `input.${kind}` }),
      h("span.text", { phrase: !text && "noText" }, excerpt(text, QUEUED_CHARS)),
      kind === "submit" &&
        h("button.icon-button.small", { label: "unqueue", onclick }, icon("close")),
    );
  }
}
