// The message box. A text leaves it only once the server has said that it is stored.
import { $, focusComposer, submitOnEnter } from "../dom.js";
import { say, translate, unsay } from "../i18n.js";
import { randomId } from "../ids.js";
import { Attachments } from "./attachments.js";

const ROUTES = { submit: "/turns", steer: "/steer", inject: "/inject" };
const OPEN = ["running", "suspended", "interrupted"];
const NOTHING_ATTACHED = { blocks: [], digest: "" };

export class Composer {
  #chat = null;
  #box = $("message");
  #modes = $("composer").elements.mode;
  #attachments = new Attachments(() => this.show());
  #sending = Promise.resolve();
  #onSent;

  constructor(onSent) {
    this.#onSent = onSent;
    this.#box.addEventListener("keydown", submitOnEnter);
    $("composer").addEventListener("input", () => {
      // Whoever clears the box and types the same words again means a new message.
      if (this.#empty) this.#chat?.drafts.set("unacknowledged", null);
      unsay($("refusal"));
      this.#save();
    });
    $("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      if (event.submitter) focusComposer();
      this.#inOrder((chat) => this.#sendDraft(chat));
    });
  }

  open(chat) {
    const draft = chat.drafts.get("message");
    // What was typed while the page was still starting belongs to the first conversation.
    const early = this.#chat ? "" : this.#box.value;
    this.#chat = chat;
    this.#sending = Promise.resolve();
    this.#attachments.open(chat);
    this.#box.value = (draft?.text ?? "") + early;
    this.#modes.value = draft?.mode ?? "submit";
    if (chat.drafts.get("unacknowledged")) say($("refusal"), "unacknowledged");
    else unsay($("refusal"));
    if (early) this.#save();
  }

  show() {
    const status = this.#chat?.conversation?.status;
    const running = status === "running";
    // A half-written steer keeps its mode: its meaning is not the page's to change.
    if (!running && this.#modes.value === "steer" && this.#empty) this.#modes.value = "submit";
    const mode = this.#modes.value;
    $("mode").querySelector("[value=steer]").disabled = !running && mode !== "steer";
    $("send").ariaDisabled = !this.#box.value.trim() && !this.#attachments.count;
    this.#box.dataset.placeholder = `placeholder.${mode}`;
    translate(this.#box);
    const asked = this.#chat?.conversation?.pending.size > 0;
    if (mode === "submit" && asked) say($("hint"), "hint.asked");
    else if (mode === "submit" && OPEN.includes(status)) say($("hint"), "hint.queued");
    else if (mode === "steer" && !running) say($("hint"), "hint.nothingToSteer");
    else say($("hint"), `hint.${mode}`);
  }

  /** Sends a task without touching the draft. */
  sendPreset(text) {
    this.#inOrder((chat) => this.#send(chat, "unacknowledgedPreset", "submit", text));
  }

  get #empty() {
    return !this.#box.value && !this.#attachments.count;
  }

  #inOrder(action) {
    const chat = this.#chat;
    if (chat) this.#sending = this.#sending.then(() => chat.closed || action(chat));
  }

  #save() {
    const text = this.#box.value;
    this.#chat?.drafts.set("message", text && { text, mode: this.#modes.value });
    this.show();
  }

  async #sendDraft(chat) {
    const [typed, mode] = [this.#box.value, this.#modes.value];
    const attached = await this.#attachments.take().catch(() => null);
    if (!attached || !(typed.trim() || attached.blocks.length)) return;
    if (!(await this.#send(chat, "unacknowledged", mode, typed.trim(), attached))) return;
    attached.remove();
    // Meanwhile the reader may have typed on, left, or left and come back.
    if (chat.agent === this.#chat.agent && chat.id === this.#chat.id) {
      if (this.#box.value.startsWith(typed)) this.#box.setRangeText("", 0, typed.length);
      // A mode that lingered would quietly turn the next task into context.
      if (this.#empty) this.#modes.value = "submit";
      unsay($("refusal"));
      this.#save();
    } else {
      const draft = chat.drafts.get("message");
      const rest = draft?.text.startsWith(typed) ? draft.text.slice(typed.length) : draft?.text;
      chat.drafts.set("message", rest && { ...draft, text: rest });
    }
  }

  /** The request's id is stored first, so that sending again, after anything, cannot double it. */
  async #send(chat, slot, mode, text, { blocks, digest } = NOTHING_ATTACHED) {
    const earlier = chat.drafts.get(slot);
    // A refresh loses the images. Their text is still the same message, and must not come twice.
    const sameImages = !digest || digest === earlier?.digest;
    const repeated = earlier?.message === text && earlier.mode === mode && sameImages;
    const requestId = repeated ? earlier.requestId : randomId();
    chat.drafts.set(slot, repeated ? earlier : { requestId, mode, message: text, digest });
    const message = blocks.length ? [...blocks, { type: "text", text }] : text;
    unsay($("refusal"));
    try {
      await chat.command(ROUTES[mode], { request_id: requestId, message });
    } catch (error) {
      const refused = !error.passing && error.status < 500;
      if (refused && !repeated) chat.drafts.set(slot, null);
      if (chat.closed) return false;
      if (refused) unsay($("refusal"), error.message);
      else say($("refusal"), "unacknowledged");
      return false;
    }
    chat.drafts.set(slot, null);
    if (!chat.closed) this.#onSent();
    return true;
  }
}
