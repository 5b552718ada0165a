// The open requests of a conversation. A form lives as long as its request, and so does its draft.
import { focusComposer, h, keyedList, oneAtATime } from "../dom.js";
import { say } from "../i18n.js";
import { icon } from "../icons.js";
import { FORMS } from "./request-forms.js";

export class Requests {
  element = h("div.requests");
  #chat = null;
  #show = keyedList(
    this.element,
    // A request can be asked again, and a fork has the same ones.
    (frame) => frame.eventId,
    (frame) => requestForm(this.#chat, frame),
  );

  show(chat) {
    this.#chat = chat;
    const focused = this.element.contains(document.activeElement);
    const frames = [...(chat.conversation?.pending.values() ?? [])];
    this.#show(frames);
    if (chat.conversation) forgetSettledDrafts(chat.drafts, frames);
    if (!focused || this.element.contains(document.activeElement)) return;
    // The next form itself and not its button, so that a repeated key decides nothing.
    if (frames.length) this.element.firstElementChild.focus();
    else focusComposer();
  }
}

function forgetSettledDrafts(drafts, frames) {
  const saved = Object.entries(drafts.get("forms") ?? {});
  const open = saved.filter(([id]) => frames.some((frame) => frame.eventId === id));
  if (open.length < saved.length) drafts.set("forms", open.length && Object.fromEntries(open));
}

function restore(form, saved) {
  for (const control of form.querySelectorAll("[name]")) {
    if (control.matches("[type=checkbox], [type=radio]")) {
      control.checked = saved[control.name] === control.value;
    } else if (control.name in saved) {
      control.value = saved[control.name];
    }
  }
}

function asker(agents) {
  const line = h("p.asker");
  say(line, "askedBy", { agent: agents.join(" › ") });
  return line;
}

function requestForm(chat, { eventId, data }) {
  const { icon: mark, contents, command, refresh = () => {} } = FORMS[data.kind](data);
  const title = `request.${data.kind}`;
  const problem = h("p.problem", { role: "alert" });
  const form = h(
    "form.request",
    { label: title, tabindex: "-1", "data-kind": data.kind },
    h("header", {}, icon(mark), h("h2", { phrase: title }), h("code", {}, data.call.name)),
    data.askedBy && asker(data.askedBy),
    ...contents,
    problem,
  );

  const saved = chat.drafts.get("forms")?.[eventId];
  if (saved) restore(form, saved);
  refresh();
  form.addEventListener("input", () => {
    refresh();
    const draft = Object.fromEntries(new FormData(form));
    chat.drafts.set("forms", { ...chat.drafts.get("forms"), [eventId]: draft });
  });

  let sent = false;
  const send = oneAtATime(async (submitter) => {
    problem.textContent = "";
    form.setAttribute("aria-busy", true);
    try {
      await chat.command(...command(submitter));
      sent = true;
    } catch (error) {
      problem.textContent = error.message;
      form.removeAttribute("aria-busy");
    }
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!sent) send(event.submitter);
  });
  return form;
}
