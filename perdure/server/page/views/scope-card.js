// A workflow's steps and scope. No change carries them, so they are fetched when they may differ.
import { excerpt, h, keyedList, setText } from "../dom.js";
import { say } from "../i18n.js";
import { icon } from "../icons.js";
import { prettyJson } from "../json.js";
import { LongText } from "./long-text.js";

const SHOWN_STEPS = 20; // of the finished ones, and of the open ones
const SHOWN_VALUES = 100;
const PREVIEW_CHARS = 160;
const PAUSE_MS = 400;
const RETRY_MS = 3000;
const STREAMED = new Set(["model/chunk", "tool/chunk"]);

const asText = (value) => (typeof value === "string" ? value : prettyJson(value));
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
const part = (phrase, ...contents) =>
  h("section.part", {}, h("header", {}, h("span", { phrase })), ...contents);

export class ScopeCard {
  #session = null;
  #state = null;
  #stale = false;
  #fetching = false;
  #preview = h("span.preview");
  #count = h("span.state");
  #steps = h("ol.steps");
  #values = h("dl.values");
  #earlier = h("p.more");
  #moreSteps = h("p.more");
  #moreValues = h("p.more");
  #showSteps = keyedList(this.#steps, (step) => step.key, stepRow, updateStep);
  #showValues = keyedList(this.#values, ([key]) => key, valueRow, updateValue);
  element = h(
    "details.card.scope",
    { hidden: true, ontoggle: () => this.#draw() },
    h(
      "summary",
      {},
      h("span.mark", {}, icon("fork")),
      h("span.name", { phrase: "workflow" }),
      ...[this.#preview, this.#count, icon("right")],
    ),
    part("workflow.steps", this.#earlier, this.#steps, this.#moreSteps),
    part("workflow.scope", this.#values, this.#moreValues),
  );

  /** `session` is the chat or a descendant, or null for one that is no workflow. */
  open(session) {
    if (session !== this.#session) this.#state = null;
    this.#session = session;
    this.#draw();
    this.#refresh();
  }

  hear(frame) {
    if (!STREAMED.has(frame.type)) this.#refresh();
  }

  /** One request at a time, with a pause after each, however fast the steps are. */
  async #refresh() {
    this.#stale = true;
    if (this.#fetching) return;
    this.#fetching = true;
    while (this.#stale && this.#session && !this.#session.closed) {
      const session = this.#session;
      this.#stale = false;
      try {
        const state = await session.scope(SHOWN_STEPS);
        if (session === this.#session) this.#state = state;
        this.#draw();
        await pause(PAUSE_MS);
      } catch (error) {
        if (session.closed || !error.passing) continue;
        this.#stale = true;
        await pause(RETRY_MS);
      }
    }
    this.#fetching = false;
  }

  #draw() {
    this.element.hidden = !this.#state;
    if (!this.#state) return;
    const { scope, steps, finished } = this.#state;
    const names = new Set(steps.map((each) => each.step));
    setText(this.#preview, excerpt([...names].join(", "), PREVIEW_CHARS));
    say(this.#count, "workflow.finished", { count: finished });
    if (!this.element.open) return;

    const skipped = finished - scope.invocations.length;
    const done = scope.invocations.map(({ step, output }, at) => {
      return { key: skipped + at, step, status: "success", note: asText(output ?? null) };
    });
    const open = steps.slice(0, SHOWN_STEPS).map(({ callId, step, status, within }) => {
      return { key: callId, step, status, note: within.join(" › ") };
    });
    const values = Object.entries(scope.state);
    this.#showSteps([...done, ...open]);
    this.#showValues(values.slice(0, SHOWN_VALUES));
    showRest(this.#earlier, "workflow.earlier", skipped);
    showRest(this.#moreSteps, "workflow.more", steps.length - SHOWN_STEPS);
    showRest(this.#moreValues, "workflow.more", values.length - SHOWN_VALUES);
  }
}

function showRest(element, phrase, count) {
  element.hidden = count <= 0;
  if (count > 0) say(element, phrase, { count });
}

function stepRow() {
  return h("li", {}, h("span.name"), h("span.preview"), h("span.state"));
}

function updateStep(row, { step, status, note }) {
  const [name, preview, state] = row.children;
  row.dataset.status = status;
  setText(name, step);
  setText(preview, excerpt(note, PREVIEW_CHARS));
  say(state, `tool.${status}`);
}

const bodies = new WeakMap();

function valueRow([key]) {
  const body = new LongText("pre");
  const row = h("div", {}, h("dt", {}, key), h("dd", {}, body.element));
  bodies.set(row, body);
  return row;
}

function updateValue(row, [, { value }]) {
  bodies.get(row).show(asText(value));
}
