// The items of a conversation, live or past. A change touches only its own item.
import { textOf } from "../conversation.js";
import { arrange, h, oneAtATime } from "../dom.js";
import { icon } from "../icons.js";
import { copyButton } from "./copy.js";
import { viewOf } from "./items.js";
import { LongText } from "./long-text.js";
import { attempt } from "./notices.js";
import { Scroller } from "./scroller.js";

// Layout grows with what is on the page, so a reader at the end loses the oldest to a page.
const MOST_ITEMS = 300;
const ITEMS_AFTER_TRIM = 200;
const FINISHED = new Set(["completed", "cancelled", "failed"]);
/** The other reasons say no more than the turn's status does. */
const WORDED = new Set([
  "HOOK_STOP",
  "MAX_ITERATIONS",
  "MAX_TOOL_CALLS",
  "MAX_TOKENS",
  "INVALID_OUTPUT",
]);

export class Transcript {
  #chat = null;
  #conversation = null;
  #views = new Map();
  #endings = new Map();
  #list = h("div.items");
  #earlier = h("button.button.earlier", {
    phrase: "earlier",
    hidden: true,
    onclick: oneAtATime(() => attempt(this.#chat, () => this.#loadEarlier())),
  });
  #element;
  #scroller;
  #fork;

  /** `footer` follows the items. Without `fork(turnId)` the transcript is read-only. */
  constructor(element, footer, fork) {
    const onclick = () => {
      this.toEnd();
      element.focus({ preventScroll: true });
    };
    const jump = h(
      "button.icon-button",
      { label: "toLatest", hidden: true, onclick },
      icon("down"),
    );
    const column = h("div.column", {}, this.#earlier, this.#list, footer);
    element.append(column, h("div.jump", {}, jump));
    this.#element = element;
    this.#scroller = new Scroller(element, column, (following) => (jump.hidden = following));
    this.#fork = fork;
  }

  toEnd() {
    this.#scroller.toEnd();
  }

  /** Items that are already shown keep their elements. A null conversation clears it. */
  show(chat, conversation) {
    this.#chat = chat;
    this.#conversation = conversation;
    for (const id of this.#views.keys()) if (!conversation?.items.has(id)) this.#views.delete(id);
    const items = [...(conversation?.items.values() ?? [])];
    const rows = items.map((item) => this.#showItem(item));
    arrange(this.#list, rows);
    this.#earlier.hidden = !conversation?.earlier;
    const turnIds = new Set([...this.#endings.keys(), ...items.map((item) => item.turnId)]);
    for (const turnId of turnIds) this.#showEnding(turnId);
  }

  apply(change) {
    const { items } = this.#conversation;
    if (["text", "thinking", "progress"].includes(change.op)) {
      this.#views.get(change.id).show(items.get(change.id), true);
    } else if (change.op === "item") {
      const row = this.#showItem(change.item);
      if (row.parentNode) return;
      this.#list.append(row);
      this.#showEnding(change.item.turnId);
      if (items.size > MOST_ITEMS && this.#scroller.following) this.#trim();
    } else if (change.op === "drop") {
      this.#views.get(change.id).element.remove();
      this.#views.delete(change.id);
    } else if (change.op === "turn" && change.turn.runId) {
      this.#showEnding(change.turn.turnId);
    }
  }

  #showItem(item) {
    if (!this.#views.has(item.id)) {
      this.#views.set(item.id, viewOf(item, this.#chat, Boolean(this.#fork)));
    }
    const view = this.#views.get(item.id);
    Object.assign(view.element.dataset, { id: item.id, status: item.status });
    view.show(item);
    return view.element;
  }

  /** A finished turn gets a line under its last item. */
  #showEnding(turnId) {
    const turn = this.#conversation?.turns.get(turnId);
    const row = FINISHED.has(turn?.status) && this.#rowsOf(turnId).next().value;
    const old = this.#endings.get(turnId);
    if (row && old?.parentNode === row && old.dataset.status === turn.status) return;
    old?.remove();
    this.#endings.delete(turnId);
    if (row) this.#endings.set(turnId, row.appendChild(this.#ending(turn)));
  }

  /** Last first, since the turns that change are at the end. */
  *#rowsOf(turnId) {
    for (let row = this.#list.lastElementChild; row; row = row.previousElementSibling) {
      if (this.#conversation.items.get(row.dataset.id).turnId === turnId) yield row;
    }
  }

  #ending({ turnId, status, reason, error }) {
    const replies = () =>
      Array.from(this.#rowsOf(turnId), (row) => this.#conversation.items.get(row.dataset.id))
        .filter((item) => item.role === "assistant" && item.status === "completed")
        .map(textOf)
        .filter(Boolean)
        .reverse()
        .join("\n\n");
    const fork = { label: "forkHere", onclick: () => this.#fork(turnId) };
    return h(
      "footer.ending",
      { "data-status": status },
      WORDED.has(reason) && h("p.reason", { phrase: `ended.${reason}` }),
      error && h("div.error", {}, icon("alert"), new LongText("p.text", error).element),
      status === "completed"
        ? copyButton("copyReply", replies)
        : !error && h("span.tag", { phrase: `status.${status}` }),
      this.#fork && h("button.icon-button.small", fork, icon("fork")),
    );
  }

  #trim() {
    this.#conversation.trim(ITEMS_AFTER_TRIM);
    this.show(this.#chat, this.#conversation);
    this.toEnd();
  }

  async #loadEarlier() {
    const [chat, conversation] = [this.#chat, this.#conversation];
    await conversation.extend((at, before) => chat.history(at, before));
    if (conversation !== this.#conversation) return;
    const focused = document.activeElement === this.#earlier;
    this.#scroller.keeping(this.#list.firstElementChild, () => this.show(chat, conversation));
    if (focused && this.#earlier.hidden) this.#element.focus({ preventScroll: true });
  }
}
