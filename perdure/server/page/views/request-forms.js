// The things that a turn can need from a person. Each builder gives a form's contents and
// a `command(submitter)` that reads them, or throws what is wrong with them.
import { h, submitOnEnter } from "../dom.js";
import { say, t } from "../i18n.js";
import { icon } from "../icons.js";
import { parseJson, prettyJson } from "../json.js";
import { answerFields } from "./answer-fields.js";
import { LongText } from "./long-text.js";
import { argumentsOf } from "./tool-card.js";

const field = (phrase, control) => h("label.field", {}, h("span", { phrase }), control);
const line = (name) => h("input", { name, type: "text", autocomplete: "off" });
const prose = (name) => h("textarea", { name, rows: 1, required: true, onkeydown: submitOnEnter });
const submit = (phrase) => h("button.button.primary", { type: "submit", phrase });
const check = (box, phrase) => h("label.check", {}, box, h("span", { phrase }));
const optional = (input) => input.value.trim() || undefined;

function external({ requestId, call, reason }) {
  const asked = typeof call.input?.question === "string" ? call.input.question : null;
  const answer = prose("answer");
  const text = asked ?? reason;
  return {
    icon: "question",
    contents: [
      text && new LongText("p.text.asked", text).element,
      asked === null && new LongText("pre", argumentsOf(call)).element,
      h("div.inline", {}, field("answer", answer), submit("answer.submit")),
    ],
    command: () => ["/answers", { request_id: requestId, output: answer.value }],
  };
}

function question({ requestId, reason, answerSchema }) {
  const asked = new LongText("p.text.asked", reason).element;
  const answer = prose("answer");
  const answerField = field("answer", answer);
  const fields = answerFields(answerSchema);
  const send = (output) => ["/answers", { request_id: requestId, output }];
  if (!fields) {
    const form = answerSchema && [
      h("p.explanation", { phrase: "answer.schema" }),
      new LongText("pre", prettyJson(answerSchema)).element,
    ];
    const row = h("div.inline", {}, answerField, submit("answer.submit"));
    const contents = [asked, ...(form || []), row];
    return { icon: "question", contents, command: () => send(answer.value) };
  }
  // The schema is only a wish, and the person may have something else to say.
  const free = h("input", { type: "checkbox", name: "free" });
  const group = h("fieldset", {}, ...fields.elements);
  return {
    icon: "question",
    contents: [
      asked,
      group,
      answerField,
      h("div.actions", {}, check(free, "answer.free"), submit("answer.submit")),
    ],
    refresh() {
      group.hidden = group.disabled = free.checked;
      answerField.hidden = answer.disabled = !free.checked;
    },
    command: () => send(free.checked ? answer.value : fields.read()),
  };
}

function approval({ requestId, call, reason: why, expiresAt, askedBy }) {
  const original = prettyJson(call.input);
  const view = new LongText("pre", original).element;
  const editor = h("textarea.source", { name: "arguments", spellcheck: "false" }, original);
  const editing = field("arguments", editor);
  const reason = line("reason");
  const always = h("input", { type: "checkbox", name: "always" });
  // Enter in a field would press the first button, and approving must be deliberate.
  for (const input of [reason, always]) {
    input.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  }
  const showEditor = (shown) => {
    editing.hidden = !shown;
    view.hidden = edit.hidden = shown;
  };
  const onclick = () => {
    showEditor(true);
    editor.focus();
  };
  const edit = h("button.button.quiet", { phrase: "editArguments", onclick });
  const deny = h("button.button", { type: "submit", phrase: "deny" });
  showEditor(false);
  return {
    icon: "shield",
    contents: [
      why && new LongText("p.text.why", why).element,
      view,
      editing,
      field("reason", reason),
      check(always, askedBy ? "alwaysAllow.child" : "alwaysAllow"),
      expiresAt && expiry(expiresAt),
      h("div.actions", {}, edit, deny, submit("approve")),
    ],
    refresh: () => editor.value !== original && showEditor(true),
    command(submitter) {
      const approved = submitter !== deny;
      const body = { request_id: requestId, approved, reason: optional(reason) };
      if (approved && editor.value !== original) body.arguments = parseObject(editor.value);
      if (approved && always.checked) body.rules = [{ tool_name: call.name, behavior: "allow" }];
      return ["/approvals", body];
    },
  };
}

function expiry(time) {
  const words = h("span");
  say(words, "expires", { time });
  return h("p.expiry", {}, icon("clock"), words);
}

function parseObject(text) {
  try {
    if (text.trimStart().startsWith("{")) return parseJson(text);
  } catch {
    // It gets the same advice as JSON of another type.
  }
  throw new Error(t("notAnObject"));
}

function unknownOutcome({ requestId, call }) {
  const choices = ["result", "error", "rerun"].map((value) =>
    h("input", { type: "radio", name: "decision", value, required: true }),
  );
  const decision = () => choices.find((choice) => choice.checked)?.value;
  const labelled = (choice) =>
    h("label", {}, choice, h("span", { phrase: `unknown.${choice.value}` }));
  const outcome = prose("outcome");
  const outcomeField = field("unknown.result.text", outcome);
  const reason = line("reason");
  return {
    icon: "alert",
    contents: [
      h("p.explanation", { phrase: "unknown.text" }),
      new LongText("pre", argumentsOf(call)).element,
      h("div.choices", { role: "radiogroup", label: "unknown.choice" }, ...choices.map(labelled)),
      outcomeField,
      field("unknown.reason", reason),
      h("div.actions", {}, submit("unknown.submit")),
    ],
    refresh() {
      outcomeField.hidden = outcome.disabled = !["result", "error"].includes(decision());
      if (!outcome.disabled) say(outcomeField.firstChild, `unknown.${decision()}.text`);
    },
    command() {
      const verdict = { [decision()]: decision() === "rerun" ? true : outcome.value };
      return ["/reconcile", { call_id: requestId, ...verdict, reason: optional(reason) }];
    },
  };
}

export const FORMS = {
  external_execution: external,
  question,
  confirmation: approval,
  unknown_outcome: unknownOutcome,
};
