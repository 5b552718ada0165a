import { textOf } from "../conversation.js";
import { h } from "../dom.js";
import { say } from "../i18n.js";
import { icon } from "../icons.js";
import { Reply } from "../markdown/reply.js";
import { LongText } from "./long-text.js";
import { Gallery } from "./media.js";

export class UserMessage {
  #text = new LongText("p.text");
  #gallery;
  #bubble;

  constructor({ inputKind }, chat) {
    const kind = inputKind && h("span.tag", { phrase: `input.${inputKind}` });
    this.#bubble = h("div.bubble", { "data-kind": inputKind }, kind, this.#text.element);
    this.#gallery = new Gallery(chat);
    // A hint has the user's role, but the person did not write it.
    const [name, label] = inputKind === "hint" ? ["hint", "input.hint"] : ["user", "you"];
    this.element = h(`article.item.${name}`, { label }, this.#gallery.element, this.#bubble);
  }

  show(item) {
    const text = textOf(item);
    this.#text.show(text);
    this.#bubble.hidden = !text && !item.inputKind;
    this.#gallery.show(item.content);
  }
}

/** Only the reader opens it, and its text is laid out only then. */
class Thinking {
  #text = "";
  #title = h("span");
  #body = new LongText("p.text");
  element = h(
    "details.thinking",
    { ontoggle: () => this.#showBody() },
    h("summary", {}, this.#title, icon("right")),
    this.#body.element,
  );

  show(text, underWay) {
    this.#text = text;
    this.element.classList.toggle("under-way", underWay);
    say(this.#title, underWay ? "thinking.now" : "thinking");
    this.#showBody();
  }

  #showBody() {
    if (this.element.open) this.#body.show(this.#text.trim());
  }
}

export class AssistantMessage {
  #reply = new Reply();
  #thinking = null;
  #cutShort = h("span.tag", { phrase: "cutShort" });
  element = h("article.item.assistant", { label: "agent" }, this.#reply.element, this.#cutShort);

  show(item, grown) {
    const generating = item.status === "generating";
    this.element.setAttribute("aria-busy", generating);
    this.#cutShort.hidden = item.status !== "interrupted";
    const text = textOf(item);
    const thinking = item.content[1]?.thinking;
    if (thinking) {
      if (!this.#thinking) this.element.prepend((this.#thinking = new Thinking()).element);
      this.#thinking.show(thinking, generating && !text);
    } else {
      this.#thinking?.element.remove();
      this.#thinking = null;
    }
    this.#reply.element.hidden = Boolean(thinking) && !text.trim();
    this.#reply.show(text, !generating, grown);
  }
}
