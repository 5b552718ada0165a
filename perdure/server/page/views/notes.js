// What an agent's code shows to people. A note never changes, and all of its text stays text.
import { h } from "../dom.js";
import { say } from "../i18n.js";
import { icon } from "../icons.js";
import { LongText } from "./long-text.js";

const MARKS = new Map([
  ["todo", "ring"],
  ["in_progress", "underWay"],
  ["done", "check"],
  ["abandoned", "close"],
]);
const TOPICS = new Map([
  ["plan", checklist],
  ["sources", sources],
  ["compaction", divider],
]);

export class NoteView {
  constructor({ note }) {
    const look = note.warning ? "warning" : TOPICS.has(note.topic) ? note.topic : "plain";
    const body = h("div.note-body", {}, ...(TOPICS.get(look) ?? remark)(note));
    this.element = h("article.item.note", { label: `note.${look}`, "data-look": look }, body);
  }

  show() {}
}

function worded(name, phrase, values) {
  const element = h(name);
  say(element, phrase, values);
  return element;
}

const prose = (text) => text && new LongText("p.text", text).element;

function remark({ text, entries, warning }) {
  const list = entries.length > 0 && h("ul", {}, ...entries.map(entryRow));
  return [warning && icon("alert"), h("div", {}, prose(text), list)];
}

function entryRow({ label, detail, state }) {
  const line = [h("span.label", {}, label), state && h("span.tag", {}, state)];
  if (!detail) return h("li", {}, h("div.line", {}, ...line));
  const summary = h("summary.line", {}, ...line, icon("right"));
  return h("li", {}, h("details", {}, summary, prose(detail)));
}

function sources({ text, entries }) {
  const title = worded("span.title", "note.sources.count", { count: entries.length });
  return [
    h("header", {}, title, h("span.aside", {}, text)),
    h("ol", {}, ...entries.map(entryRow)),
  ];
}

function divider({ text }) {
  return [h("span", { phrase: "note.compaction", title: text })];
}

function checklist({ text, entries }) {
  const done = entries.filter((entry) => entry.state === "done").length;
  const count = worded("span.aside", "note.plan.count", { done, count: entries.length });
  return [h("header", {}, h("span.title", {}, text), count), h("ol", {}, ...entries.map(taskRow))];
}

function taskRow({ label, detail, state }) {
  const known = MARKS.has(state) ? state : "todo";
  return h(
    "li",
    { "data-state": known },
    h("span", { role: "img", label: `subtask.${known}` }, icon(MARKS.get(known))),
    h("div", {}, h("span.label", {}, label), prose(detail)),
  );
}
