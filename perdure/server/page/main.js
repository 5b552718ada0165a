// Starts the page, and decides which conversation is on it.
import { addressOf, lastAgent, lastSession, readAddress, writeAddress } from "./address.js";
import { backOff } from "./connection.js";
import { $, focusComposer, oneAtATime } from "./dom.js";
import { t, translatePage } from "./i18n.js";
import { drawIcons } from "./icons.js";
import { newSessionId } from "./ids.js";
import { Screen } from "./screen.js";
import { Drafts, recall, remember } from "./storage.js";
import { takeTokenFromAddress } from "./token.js";
import { confirmDeletion } from "./views/confirm.js";
import { showConnection, showStage } from "./views/header.js";
import { attempt, toast } from "./views/notices.js";
import { offerPreferences } from "./views/preferences.js";
import { listSessions } from "./views/sidebar.js";

const fork = oneAtATime((at) => {
  const { chat } = screen;
  return attempt(chat, async () => {
    const id = newSessionId();
    await chat.api.post("/fork", { new_id: id, at });
    if (chat.closed) return;
    go(chat.agent, id);
    toast(t("forked"));
  });
});

const screen = new Screen(fork);

function select(agent, id, listing) {
  writeAddress(agent, id);
  if (agent !== screen.chat?.agent || id !== screen.chat.id) screen.open(agent, id, listing);
}

function go(agent, id) {
  if (location.hash !== addressOf(agent, id)) history.pushState(null, "", addressOf(agent, id));
  select(agent, id);
  screen.panels.closeDrawer();
  focusComposer();
}

/** A conversation with no message is in no list, so "new" is the way back to a draft left in it. */
function blankSession(agent) {
  const last = recall(`blank:${agent}`);
  const { chat, sidebar } = screen;
  const begun = sidebar.ids.includes(last) || (chat?.id === last && chat.conversation?.seq);
  const drafted = last && !begun && new Drafts(agent, last).get("message");
  const id = drafted ? last : newSessionId();
  remember(`blank:${agent}`, id);
  return id;
}

async function deleteSelected() {
  const { chat, sidebar } = screen;
  if (!(await confirmDeletion(sidebar.title))) return;
  await attempt(chat, async () => {
    await chat.api.delete();
    chat.drafts.clear();
    if (chat.closed) return;
    sidebar.forget(chat.id);
    select(chat.agent, sidebar.ids[0] ?? blankSession(chat.agent));
    focusComposer();
  });
}

function followAddress() {
  takeTokenFromAddress();
  if (!screen.chat) return;
  const address = readAddress();
  const agent = address.agent ?? screen.chat.agent;
  select(agent, address.id || lastSession(agent) || blankSession(agent));
}

async function firstListing() {
  for (let failures = 0; ; failures++) {
    try {
      return await listSessions();
    } catch (error) {
      if (!error.passing) throw error;
      showConnection("lost");
      await backOff(failures);
    }
  }
}

async function start() {
  const listing = await firstListing();
  const address = readAddress();
  const remembered = listing.agents.includes(lastAgent()) && !address.id ? lastAgent() : null;
  const agent = address.agent ?? remembered ?? listing.agent;
  screen.sidebar.showAgents({ agent, agents: listing.agents });
  select(agent, address.id || lastSession(agent) || blankSession(agent), listing);
  if (document.activeElement === document.body) focusComposer();
}

function reconnect() {
  if (screen.chat) screen.chat.connection.connect();
  else location.reload();
}

$("skip").onclick = () => $("message").focus();
$("new").onclick = () =>
  screen.chat && go(screen.sidebar.agent, blankSession(screen.sidebar.agent));
$("agent").onchange = ({ target: { value: agent } }) => {
  location.hash = addressOf(agent, lastSession(agent) ?? blankSession(agent));
};
$("sessions").onclick = ({ target }) => {
  if (target.closest("a")) screen.panels.closeDrawer();
};
$("fork").onclick = () => fork();
$("delete").onclick = deleteSelected;
$("reload").onclick = $("reconnect").onclick = () => {
  reconnect();
  $("connection").focus();
};
$("connection").onclick = () => {
  const connection = screen.chat?.connection;
  if (!connection || ["off", "failed"].includes(connection.state)) reconnect();
  else connection.disconnect();
};
addEventListener("hashchange", followAddress);
addEventListener("keydown", ({ key, isComposing }) => {
  if (key !== "Escape" || isComposing || document.querySelector("dialog[open]")) return;
  if (!screen.panels.closeDrawer() && screen.past.shown !== null) screen.past.leave();
});

takeTokenFromAddress();
drawIcons();
translatePage();
offerPreferences(() => screen.draw());
showConnection("connecting");
start().catch((error) => {
  showConnection("failed");
  showStage("failure", error);
});
