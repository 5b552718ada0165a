import { textOf } from "../conversation.js";
import { h } from "../dom.js";
import { Reply } from "../markdown/reply.js";
import { LongText } from "./long-text.js";

export class UserMessage {
  #text = new LongText("p.text");

  constructor({ inputKind }) {
    const kind = inputKind && h("span.tag", { phrase: `input.${inputKind}` });
    const bubble = h("div.bubble", { "data-kind": inputKind }, kind, this.#text.element);
    this.element = h("article.item.user", { label: "you" }, bubble);
  }

  show(item) {
    this.#text.show(textOf(item));
  }
}

export class AssistantMessage {
  #reply = new Reply();
  #cutShort = h("span.tag", { phrase: "cutShort" });
  element = h("article.item.assistant", { label: "agent" }, this.#reply.element, this.#cutShort);

  show(item, grown) {
    const generating = item.status === "generating";
    this.element.setAttribute("aria-busy", generating);
    this.#cutShort.hidden = item.status !== "interrupted";
    this.#reply.show(textOf(item), !generating, grown);
  }
}
