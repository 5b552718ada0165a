import { h } from "../dom.js";
import { locale } from "../i18n.js";
import { icon } from "../icons.js";
import { parseJson, prettyJson } from "../json.js";
import { copyButton } from "./copy.js";
import { LongText } from "./long-text.js";

const SHORT_ID_CHARS = 6;
const TIME = { dateStyle: "medium", timeStyle: "medium" };

/** A row of the timeline. It fetches its event when it is opened. */
export function eventRow(chat, { seq, type, turnId, runId }, rewind) {
  const body = h("div.envelope");
  let loaded = false;
  const ontoggle = async () => {
    if (!row.open || loaded) return;
    body.replaceChildren(h("span.spinner"));
    try {
      const [event] = await chat.events(seq - 1, 1);
      body.replaceChildren(...describe(event, rewind));
      loaded = true;
      if (row.open) row.scrollIntoView({ block: "nearest" });
    } catch (error) {
      body.replaceChildren(h("p.problem", {}, error.message));
    }
  };
  const summary = h(
    "summary",
    {},
    h("span.seq", {}, String(seq)),
    h("span.dot"),
    h("span.type", {}, type),
    h("span.turn", {}, turnId?.slice(-SHORT_ID_CHARS)),
  );
  const row = h("details.event", { ontoggle, "data-family": type.split("/")[0] }, summary, body);
  row.dataset.words = [type, turnId, runId].join(" ").toLowerCase();
  row.dataset.seq = seq;
  return row;
}

function describe(event, rewind) {
  const payload = prettyJson(parseJson(event.payloadJson));
  const facts = {
    id: event.eventId,
    time: new Date(event.occurredAt).toLocaleString(locale(), TIME),
    turn: event.turnId,
    run: event.executionRunId,
  };
  const terms = Object.entries(facts).flatMap(([name, value]) => [
    h("dt", { phrase: `event.${name}` }),
    h("dd", { "data-fact": name }, value ?? "—"),
  ]);
  const copy = copyButton("copy", () => payload);
  const head = h("header", {}, h("span", { phrase: "event.payload" }), copy);
  const onclick = () => rewind(event.seq);
  return [
    h("dl", {}, ...terms),
    h("section.part", {}, head, new LongText("pre", payload).element),
    h("button.button", { onclick }, icon("clock"), h("span", { phrase: "event.rewind" })),
  ];
}
