// From the server's tree to elements. Only what is listed here can ever be built.
import { h, writeText } from "../dom.js";
import { copyButton } from "../views/copy.js";

const PLAIN_TAGS = new Set(
  "p h1 h2 h3 h4 h5 h6 blockquote ul li hr thead tbody tr strong em s code".split(" "),
);
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;

/** For each element: the node it shows, and the element that holds its children. */
const shown = new WeakMap();

/**
 * Makes the children of `parent`, from index `from` on, show `nodes`. What is there is changed
 * in place, so a selection, a focused link and a scrolled code block all survive.
 */
export function patch(parent, nodes, from = 0) {
  let child = parent.childNodes[from] ?? null;
  for (const node of nodes) {
    if (!child || !fits(child, node)) {
      const fresh = typeof node === "string" ? new Text() : create(node);
      if (child) child.replaceWith(fresh);
      else parent.append(fresh);
      child = fresh;
    }
    fill(child, node);
    child = child.nextSibling;
  }
  while (child) {
    const next = child.nextSibling;
    child.remove();
    child = next;
  }
}

function fits(child, node) {
  if (typeof node === "string") return child instanceof Text;
  const old = shown.get(child)?.node;
  const same = (key) => old[key] === node[key];
  return Boolean(old) && ["tag", "href", "start", "align", "language", "colour"].every(same);
}

function fill(child, node) {
  if (typeof node === "string") return writeText(child, node);
  const state = shown.get(child);
  if (state.node !== node) patch(state.holder, node.children);
  state.node = node;
}

function create(node) {
  const [element, holder = element] = build(node);
  shown.set(element, { node: null, holder });
  return element;
}

function build({ tag, href, start, align, language, colour }) {
  if (PLAIN_TAGS.has(tag)) return [h(tag)];
  if (tag === "ol") return [h("ol", { start })];
  if (tag === "th" || tag === "td") return [h(tag, { "data-align": align })];
  if (tag === "a" && SAFE_LINK.test(href)) {
    return [h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" })];
  }
  if (tag === "table") {
    const table = h("table");
    return [h("div.table", {}, table), table];
  }
  if (tag === "pre") {
    const code = h("code");
    const copy = copyButton("copyCode", () => code.textContent);
    const bar = h("div.code-bar", {}, h("span", {}, language), copy);
    return [h("div.code", {}, bar, h("pre", {}, code)), code];
  }
  return [h("span", { "data-colour": colour })];
}
