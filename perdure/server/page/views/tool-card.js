import { excerpt, h, setText } from "../dom.js";
import { say, unsay } from "../i18n.js";
import { icon } from "../icons.js";
import { prettyJson } from "../json.js";
import { ChildView } from "./child.js";
import { copyButton } from "./copy.js";
import { LongText } from "./long-text.js";
import { Gallery } from "./media.js";

const PREVIEW_CHARS = 160;
const SHOWN_NOTES = 100;
const ICONS = {
  generating_arguments: "spinner",
  requested: "clock",
  running: "spinner",
  suspended: "question",
  interrupted: "pause",
  unknown: "alert",
  success: "check",
  error: "close",
  cancelled: "stop",
  denied: "stop",
};

export const argumentsOf = (call) => call.content ?? prettyJson(call.input);

/** Spaced as models write it, so that the line stays still when the call is complete. */
const oneLine = (input) =>
  JSON.stringify(input, null, 1).replace(/,\n */g, ", ").replace(/\n */g, "");

const outputOf = (item) => item.content.findLast((block) => block.type === "tool_result")?.output;

function resultOf(item) {
  const output = outputOf(item);
  return output?.map((block) => block.text).join("");
}

/**
 * Closed, it shows the arguments and the latest news in two lines. Only the reader opens it,
 * unless a child session does the call: a few of those are open for as long as they work.
 */
export class ToolCard {
  #item;
  #mark = h("span.mark");
  #name = h("span.name");
  #preview = h("span.preview");
  #state = h("span.state");
  #news = h("span.news");
  #parts = null;
  #gallery;
  #session;
  #live;
  #child = null;
  #details = h(
    "details.card",
    { ontoggle: () => this.#showParts() },
    h("summary", {}, this.#mark, this.#name, this.#preview, this.#state, icon("right"), this.#news),
  );
  element = h("article.item.tool", {}, this.#details);

  /** `session` is the chat or one of its descendants. */
  constructor(item, session, live) {
    this.#session = session;
    this.#live = live;
    this.#gallery = new Gallery(session);
    this.element.append(this.#gallery.element);
  }

  show(item) {
    if (item.status !== this.#item?.status) {
      this.#mark.replaceChildren(icon(ICONS[item.status] ?? "clock"));
      say(this.#state, `tool.${item.status}`);
    }
    const [call] = item.content;
    if (item !== this.#item || item.status === "generating_arguments") {
      setText(this.#name, item.child?.agent ?? call.name);
      this.#showPreview(call, item.child ? call.input : {});
    }
    this.#item = item;
    this.#gallery.show(outputOf(item) ?? []);
    const news = resultOf(item) ?? item.progress.at(-1) ?? "";
    if (item.child) this.#showChild(news);
    else this.#tell(news);
    this.#showParts();
  }

  #showPreview(call, { message, observed }) {
    if (message === null && observed?.length) {
      say(this.#preview, "child.observes", { count: observed.length });
      return;
    }
    const text = typeof message === "string" ? message : (call.content ?? oneLine(call.input));
    unsay(this.#preview, excerpt(text, PREVIEW_CHARS));
  }

  #tell(news) {
    setText(this.#news, excerpt(news, PREVIEW_CHARS));
  }

  #showChild(news) {
    const item = this.#item;
    const finished = Boolean(outputOf(item));
    if (!this.#child) {
      this.#child = new ChildView(this.#details, this.#session, item.child, this.#live, {
        speaks: (said) => {
          say(this.#state, said === null ? `tool.${this.#item.status}` : "tool.speaking");
          if (said) this.#tell(said);
        },
        loaded: () => this.#showParts(),
      });
      this.element.classList.add("child");
    }
    if (finished) this.#tell(news.replace(/^session_id: \S+\n\n/, ""));
    this.#child.show(finished);
  }

  #showParts() {
    if (!this.#details.open) return;
    const texts = {
      arguments: argumentsOf(this.#item.content[0]),
      progress: this.#item.progress.slice(-SHOWN_NOTES).join("\n"),
      result: resultOf(this.#item) ?? "",
    };
    if (this.#child?.tellsAll) {
      // The child's conversation begins with the one and ends with the other.
      texts.arguments = "";
      if (this.#item.status === "success") texts.result = "";
    }
    this.#parts ??= Object.keys(texts).map((name) => this.#addPart(name));
    for (const part of this.#parts) {
      part.text = texts[part.name];
      part.section.hidden = !part.text;
      part.body.show(part.text);
    }
  }

  #addPart(name) {
    const part = { name, body: new LongText("pre") };
    const head = h(
      "header",
      {},
      h("span", { phrase: name }),
      copyButton("copy", () => part.text),
    );
    part.section = h(`section.part.${name}`, {}, head, part.body.element);
    this.#details.append(part.section);
    return part;
  }
}
