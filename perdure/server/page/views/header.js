// The title, the connection's state, and what fills the stage.
import { $, setText } from "../dom.js";
import { say, t } from "../i18n.js";

const NO_MODEL = "perdure:plan"; // a workflow reasons by code

export function showHeader(chat, title, model) {
  const names = new Set([chat.agent, model === NO_MODEL ? t("workflow") : model]);
  setText($("title"), title);
  setText($("subtitle"), [...names].filter(Boolean).join(" · "));
  document.title = chat.conversation?.seq ? `${title} · perdure` : "perdure";
  $("fork").disabled = !chat.conversation?.latestTurn;
  // A conversation that is too damaged to open can still be deleted.
  $("delete").disabled = !chat.conversation?.seq && chat.connection.state !== "failed";
}

export function showConnection(state) {
  const action = t(["off", "failed"].includes(state) ? "reconnect" : "disconnect");
  $("connection").dataset.state = state;
  $("connection").title = action;
  $("connection").ariaLabel = `${t(`connection.${state}`)}: ${action}`;
  say($("connection-state"), `connection.${state}`);
  $("offline").hidden = state !== "lost" && state !== "off";
  $("offline").dataset.state = state;
  if (!$("offline").hidden) say($("offline-text"), `offline.${state}`);
}

/** `showing` is "loading", "failure", "welcome", "live" or "past". */
export function showStage(showing, error) {
  $("stage").dataset.showing = showing;
  setText($("failure-text"), error?.message ?? "");
  $("dock").hidden = showing === "past" || showing === "failure";
}
