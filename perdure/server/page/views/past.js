// The conversation as it stood after an earlier event. The live one goes on, hidden behind it.
import { Conversation } from "../conversation.js";
import { $, focusComposer, h } from "../dom.js";
import { say } from "../i18n.js";
import { toast } from "./notices.js";
import { Transcript } from "./transcript.js";

export class Past {
  /** The event that is shown, or null while the page is live. */
  shown = null;
  #wanted = null;
  #fetching = false;
  #chat = null;
  #transcript = new Transcript($("past"), h("p.nothing-yet", { phrase: "past.empty" }));
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    $("slider").oninput = () => this.goTo($("slider").valueAsNumber);
    $("step-back").onclick = () => this.goTo(Math.max(1, this.#wanted - 1));
    $("step-on").onclick = () => this.goTo(this.#wanted + 1);
    $("back-to-live").onclick = () => this.leave();
  }

  open(chat) {
    this.#chat = chat;
    this.#wanted = this.shown = null;
    this.#transcript.show(chat, null);
  }

  leave() {
    const focused = document.activeElement?.matches("#past-bar *, #past, #past *");
    this.open(this.#chat);
    this.#onChange();
    if (focused) focusComposer();
  }

  goTo(seq) {
    if (seq >= this.#chat.conversation.seq) return this.leave();
    this.#wanted = seq;
    this.show();
    this.#catchUp();
  }

  show() {
    const head = this.#chat.conversation?.seq ?? 0;
    const at = this.#wanted ?? head;
    Object.assign($("slider"), { max: Math.max(head, 1), value: at, disabled: head < 2 });
    say($("position"), "position", { at, head });
    $("slider").ariaValueText = $("position").textContent;
    $("past-bar").hidden = this.shown === null;
    if (this.shown !== null) say($("past-state"), "past.state", { at: this.shown });
  }

  /** One request at a time, so a drag asks only for the places where it finds the thumb. */
  async #catchUp() {
    if (this.#fetching) return;
    this.#fetching = true;
    while (this.#wanted !== null && this.#wanted !== this.shown) {
      const [chat, at] = [this.#chat, this.#wanted];
      try {
        const page = await chat.history(at);
        if (chat !== this.#chat || this.#wanted === null) continue;
        this.shown = at;
        this.#transcript.show(chat, new Conversation(page));
        this.#onChange();
        this.#transcript.toEnd();
      } catch (error) {
        if (chat !== this.#chat) continue;
        toast(error.message);
        if (this.#wanted !== null) this.#wanted = this.shown;
        this.show();
      }
    }
    this.#fetching = false;
  }
}
