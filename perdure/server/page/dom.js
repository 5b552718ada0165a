import { translate } from "./i18n.js";

export const $ = (id) => document.getElementById(id);

/**
 * An element. `name` is "tag.class.class". `phrase`, `label` and `placeholder` are keys of
 * strings. A string child becomes a text node, so nothing here can turn text into markup.
 */
export function h(name, { phrase, label, placeholder, ...attributes } = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  if (tag === "button") element.type = "button";
  for (const [key, value] of Object.entries({ phrase, label, placeholder })) {
    if (value) element.dataset[key] = value;
  }
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key.replace(/^on/, ""), value);
    else if (value || value === 0) element.setAttribute(key, value === true ? "" : value);
  }
  element.append(...children.filter(Boolean));
  translate(element);
  return element;
}

/** Changes only what differs, so that a selection in the rest survives. */
export function writeText(node, text) {
  const old = node.data;
  if (old === text) return;
  let same = text.startsWith(old) ? old.length : 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
}

export function setText(element, text) {
  writeText(element.firstChild ?? element.appendChild(new Text()), text);
}

/** Makes these the children. Those already in order stay put: a move would lose their focus. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Returns a function that shows a list in `parent`, and keeps each key's element. */
export function keyedList(parent, keyOf, create, update = () => {}) {
  let elements = new Map();
  return (values) => {
    const previous = elements;
    elements = new Map();
    for (const value of values) {
      const element = previous.get(keyOf(value)) ?? create(value);
      update(element, value);
      elements.set(keyOf(value), element);
    }
    arrange(parent, [...elements.values()]);
  };
}

const IME_KEY_CODE = 229; // Safari ends the composition before it reports the key

export function submitOnEnter(event) {
  if (event.key !== "Enter" || event.shiftKey) return;
  if (event.isComposing || event.keyCode === IME_KEY_CODE) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** Ignores calls while one is under way. Disabling the button instead would lose its focus. */
export function oneAtATime(action) {
  let busy = false;
  return async (...values) => {
    if (busy) return;
    busy = true;
    try {
      await action(...values);
    } finally {
      busy = false;
    }
  };
}

/** A command is over before a double click is, so its second half would press another button. */
export function ignoreSecondClicks(element) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  element.addEventListener("click", ignore, { capture: true });
}

/** Not on a touch screen, where the keyboard would cover the conversation. */
export function focusComposer() {
  if (!matchMedia("(pointer: coarse)").matches) $("message").focus();
}

export function excerpt(text, length) {
  const start = text.slice(0, length).replace(/[\ud800-\udbff]$/, "");
  return start.replace(/\s+/g, " ").trim() + (text.length > length ? "…" : "");
}
