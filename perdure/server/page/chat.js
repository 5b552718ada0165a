// The selected conversation. Once it is closed, nothing that arrives late reaches the page.
import { sessionApi } from "./api.js";
import { Connection } from "./connection.js";
import { Conversation } from "./conversation.js";
import { parseReplies } from "./markdown/parsing.js";
import { Drafts } from "./storage.js";
import { Team } from "./team.js";

const PAGE_ITEMS = 100;

export class Chat {
  /** Null until the snapshot has come. */
  conversation = null;
  /** The root's address among its descendants. */
  address = "";
  #nested = false;
  #lifetime = new AbortController();

  /**
   * The listener has `loaded()`, `changed(change)`, `advanced(frame)`, `speakersChanged()` and
   * `connectionChanged()`.
   */
  constructor(agent, id, listener) {
    this.agent = agent;
    this.id = id;
    this.api = sessionApi(agent, id);
    this.drafts = new Drafts(agent, id);
    this.team = new Team(this, listener.speakersChanged);
    const load = async (signal) => {
      const snapshot = await this.page("", {}, signal);
      this.conversation = new Conversation(snapshot);
      // The call of a child that is still at work may lie before this page.
      const calls = snapshot.items.filter((item) => item.kind === "tool");
      this.#nested = calls.some((item) => item.child) || calls.length === PAGE_ITEMS;
      this.team.reset();
      listener.loaded();
      return snapshot.cursor;
    };
    const frame = (frame) => {
      this.team.hear(frame);
      if (frame.address) return;
      this.#nested ||= frame.changes.some((change) => change.item?.child);
      this.conversation.advance(frame, listener.changed);
      listener.advanced(frame);
    };
    const hooks = { load, frame, nested: () => this.#nested, changed: listener.connectionChanged };
    this.connection = new Connection(this.api, hooks, this.#lifetime.signal);
  }

  get closed() {
    return this.#lifetime.signal.aborted;
  }

  close() {
    this.#lifetime.abort();
  }

  history(at, before) {
    return this.page("/history", { at, before });
  }

  events(after, limit) {
    return this.api.get("/events", { after, limit }, this.#lifetime.signal);
  }

  /** `under` is a descendant's route, here and below. */
  async media(id, under = "") {
    return (await this.api.media(`${under}/media/${id}`, this.#lifetime.signal)).blob();
  }

  scope(last, under = "") {
    return this.api.get(`${under}/scope`, { last }, this.#lifetime.signal);
  }

  /** The page changes only when the command's events arrive, so it must be listening. */
  async command(path, body) {
    const reply = await this.api.post(path, body);
    if (!this.closed && ["off", "lost"].includes(this.connection.state)) this.connection.connect();
    return reply;
  }

  async page(path, query, signal = this.#lifetime.signal) {
    const page = await this.api.get(path, { ...query, limit: PAGE_ITEMS }, signal);
    await parseReplies(page.items);
    signal.throwIfAborted();
    return page;
  }
}
