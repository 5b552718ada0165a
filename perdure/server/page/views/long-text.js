import { h, setText } from "../dom.js";
import { say } from "../i18n.js";

const FIRST_CHARS = 4000;
const GROWTH = 8;

/** Plain text, of which only the start is laid out until the reader asks for more. */
export class LongText {
  #text = "";
  #limit = FIRST_CHARS;
  #body;
  #more = h("button.button.quiet", {
    onclick: () => {
      this.#limit *= GROWTH;
      this.show(this.#text);
    },
  });

  constructor(name, text = "") {
    this.#body = h(name);
    this.element = h("div.long-text", {}, this.#body, this.#more);
    this.show(text);
  }

  show(text) {
    this.#text = text;
    const start = text.slice(0, this.#limit).replace(/[\ud800-\udbff]$/, "");
    setText(this.#body, start);
    this.#more.hidden = start.length === text.length;
    if (!this.#more.hidden) say(this.#more, "showRest", { count: text.length - start.length });
  }
}
