// The list of one agent's conversations. Nothing pushes their states, so it asks now and then.
import { addressOf } from "../address.js";
import { request } from "../api.js";
import { textOf } from "../conversation.js";
import { $, excerpt, h, keyedList, setText } from "../dom.js";
import { locale, say, t } from "../i18n.js";

const REFRESH_MS = 4000;
const PAGE_SESSIONS = 100;
const TITLE_CHARS = 80;
const UNITS = { year: 31_536_000, month: 2_592_000, day: 86_400, hour: 3600, minute: 60 };

export const listSessions = (agent, after) =>
  request("sessions", { query: { agent, after, limit: PAGE_SESSIONS } });

export class Sidebar {
  model = null;
  #chat = null;
  #summaries = new Map();
  #pages = 1;
  #refreshing = false;
  #stale = false;
  #onRefresh;
  #showRows = keyedList($("sessions"), (row) => row.address, createRow, updateRow);
  #showAgents = keyedList($("agent"), String, (name) => h("option", { value: name }, name));

  constructor(onRefresh) {
    this.#onRefresh = onRefresh;
    $("more-sessions").onclick = () => {
      this.#pages++;
      this.refresh();
    };
    const refreshIfSeen = () => document.hidden || this.refresh();
    setInterval(refreshIfSeen, REFRESH_MS);
    document.addEventListener("visibilitychange", refreshIfSeen);
  }

  /** `listing` is the agent's first page, if it is at hand. */
  open(chat, listing) {
    if (chat.agent !== this.#chat?.agent) {
      this.#summaries = new Map();
      this.#pages = 1;
      this.model = null;
      $("agent").value = chat.agent;
    }
    this.#chat = chat;
    if (listing?.agent === chat.agent) this.#take([listing]);
    else this.refresh();
  }

  forget(id) {
    this.#summaries.delete(id);
  }

  /** The selected agent, or the first if the address names one that the server lacks. */
  get agent() {
    return $("agent").value || $("agent").options[0].value;
  }

  get ids() {
    return [...this.#summaries.keys()];
  }

  get title() {
    const { id, conversation } = this.#chat;
    const first = conversation?.earlier ? null : conversation?.items.values().next().value;
    const text = this.#summaries.get(id)?.title || (first && textOf(first));
    if (text) return excerpt(text, TITLE_CHARS);
    if (!conversation) return this.#chat.connection.error ? id : "";
    return conversation.earlier ? id : t(first ? "untitled" : "newConversation");
  }

  show() {
    const { agent, id, conversation, connection } = this.#chat;
    const rows = new Map(this.#summaries);
    if (conversation) {
      // The stream knows better than the last listing, while it flows.
      const known = rows.get(id);
      if (known && connection.state === "live") known.status = conversation.status;
      rows.set(id, { id, status: conversation.status, ...known, title: this.title });
    }
    const values = [...rows.values()];
    if (conversation && !this.#summaries.has(id)) {
      const next = values.findIndex((row) => row.id > id);
      if (next >= 0) values.splice(next, 0, values.pop());
    }
    this.#showRows(
      values.map((row) => ({ ...row, address: addressOf(agent, row.id), current: row.id === id })),
    );
  }

  async refresh() {
    this.#stale = true;
    if (this.#refreshing || !this.#chat) return;
    this.#refreshing = true;
    while (this.#stale) {
      this.#stale = false;
      const { agent } = this.#chat;
      // The connection's indicator already tells of an outage.
      const pages = await this.#fetch(agent).catch(() => null);
      if (!pages || agent !== this.#chat.agent) continue;
      this.#take(pages);
      this.#onRefresh();
    }
    this.#refreshing = false;
  }

  async #fetch(agent) {
    const pages = [await listSessions(agent)];
    while (pages.length < this.#pages && pages.at(-1).next) {
      pages.push(await listSessions(agent, pages.at(-1).next));
    }
    return pages;
  }

  #take(pages) {
    this.#summaries = new Map(pages.flatMap((page) => page.summaries).map((row) => [row.id, row]));
    this.model = pages[0].model;
    $("more-sessions").hidden = !pages.at(-1).next;
    this.showAgents(pages[0]);
  }

  showAgents({ agent, agents }) {
    this.#showAgents(agents);
    if ($("agent").value !== agent) $("agent").value = agent;
    $("agent-picker").hidden = agents.length < 2;
  }
}

function createRow({ address }) {
  const facts = h("span.facts", {}, h("span.dot"), h("span.state"), h("span.age"));
  return h("li", {}, h("a", { href: address }, h("span.title"), facts));
}

function updateRow(row, { id, title, status, updatedAt, current }) {
  const link = row.firstChild;
  link.dataset.status = status;
  link.ariaCurrent = current ? "page" : null;
  setText(link.querySelector(".title"), title || (updatedAt ? t("untitled") : id));
  say(link.querySelector(".state"), `status.${status}`);
  setText(link.querySelector(".age"), updatedAt ? age(updatedAt) : "");
}

const formats = {};

function age(time) {
  const seconds = (Date.now() - time) / 1000;
  const unit = Object.keys(UNITS).find((name) => seconds >= UNITS[name]);
  if (!unit) return t("justNow");
  formats[locale()] ??= new Intl.RelativeTimeFormat(locale(), { style: "narrow" });
  return formats[locale()].format(-Math.floor(seconds / UNITS[unit]), unit);
}
