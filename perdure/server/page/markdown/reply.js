// A reply's text as it grows. Settled blocks are never sent or touched again, so the work is linear.
import { h } from "../dom.js";
import { patch } from "./nodes.js";
import { MAX_TEXT_CHARS, parse, parsedBefore } from "./parsing.js";

const PAUSE_MS = 120;
const CHARS_PER_EXTRA_MS = 20;
const PAUSE_AFTER_FAILURE_MS = 2000;
const MAX_FAILURES = 5;

const CONTAINERS = new Set(["blockquote", "ul", "ol", "li"]);
const paragraph = (text) => ({ tag: "p", children: [text] });

export class Reply {
  element = h("div.markdown");
  #text = "";
  #finished = false;
  #settled = { nodes: 0, length: 0 };
  /** The parsed blocks after the settled ones, and where in the text they end. */
  #tail = { nodes: [], end: 0 };
  #parsedWhole = false;
  #parsing = false;
  /** Counts fresh starts, each of which voids a request in flight. */
  #version = 0;

  /** `grown` promises that the text only got longer, which saves comparing it. */
  show(text, finished, grown = false) {
    if (text === this.#text && finished === this.#finished) return;
    if (!grown && (this.#parsedWhole || !text.startsWith(this.#text))) {
      this.#settled = { nodes: 0, length: 0 };
      this.#tail = { nodes: [], end: 0 };
      this.#parsedWhole = false;
      this.#version++;
    }
    this.#text = text;
    this.#finished = finished;
    const source = finished ? text : grown ? null : text.trimEnd();
    const tree = source === null ? undefined : parsedBefore(source);
    if (tree === undefined) {
      this.#paintTail();
    } else {
      this.#version++;
      this.#accept(tree, { start: 0, source, whole: finished });
    }
    this.#keepParsing();
  }

  #nextJob() {
    if (this.#parsedWhole) return null;
    // A link may be defined after its use, so the finished text is read once more from its start.
    const whole = this.#finished && this.#text.length <= MAX_TEXT_CHARS;
    if (whole) return { start: 0, source: this.#text, whole };
    const start = this.#settled.length;
    if (this.#text.length - start > MAX_TEXT_CHARS) return null;
    const source = this.#text.slice(start).trimEnd();
    return start + source.length > this.#tail.end ? { start, source, whole } : null;
  }

  async #keepParsing() {
    if (this.#parsing) return;
    this.#parsing = true;
    await null; // lets a burst of frames land first
    let failures = 0;
    for (let job; failures < MAX_FAILURES && (job = this.#nextJob());) {
      const version = this.#version;
      const [tree] = await parse([job.source]);
      if (tree === undefined) failures++;
      else if (version === this.#version) this.#accept(tree, job);
      const pause = PAUSE_MS + job.source.length / CHARS_PER_EXTRA_MS;
      const wait = tree === undefined ? PAUSE_AFTER_FAILURE_MS * failures : pause;
      await new Promise((resolve) => setTimeout(resolve, wait));
      if (!this.element.isConnected) break;
    }
    this.#parsing = false;
  }

  #accept(tree, { start, source, whole }) {
    const { nodes, settledNodes = 0, settledLength = 0 } = tree ?? { nodes: [paragraph(source)] };
    const from = start === 0 ? 0 : this.#settled.nodes;
    this.#settled = { nodes: from + settledNodes, length: start + settledLength };
    this.#tail = { nodes: nodes.slice(settledNodes), end: start + source.length };
    this.#parsedWhole = whole;
    patch(this.element, [...nodes.slice(0, settledNodes), ...this.#tailNodes()], from);
  }

  #paintTail() {
    patch(this.element, this.#tailNodes(), this.#settled.nodes);
  }

  /** Text that is not parsed yet shows at once, in the place where it will most likely end up. */
  #tailNodes() {
    const { nodes, end } = this.#tail;
    const fresh = this.#text.slice(end).trimEnd();
    if (!fresh) return nodes;
    const last = nodes.at(-1);
    const inCode = last?.tag === "pre" && !/```|~~~/.test(this.#text.slice(end - 3, end));
    if (inCode) return nodes.with(-1, extended(last, fresh));
    const closed = !last || ["pre", "table", "hr"].includes(last.tag);
    if (closed || /^\s*\n\s*\n/.test(fresh.slice(0, 16))) {
      return [...nodes, paragraph(fresh.trimStart())];
    }
    return nodes.with(-1, extended(last, fresh));
  }
}

function extended(node, text) {
  const { children } = node;
  const last = children.at(-1);
  if (typeof last === "string") return { ...node, children: children.with(-1, last + text) };
  if (last && CONTAINERS.has(node.tag) && !["table", "hr"].includes(last.tag)) {
    return { ...node, children: children.with(-1, extended(last, text)) };
  }
  return { ...node, children: [...children, text] };
}
