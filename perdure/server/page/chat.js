// The selected conversation. Once it is closed, nothing that arrives late reaches the page.
import { sessionApi } from "./api.js";
import { Connection } from "./connection.js";
import { Conversation } from "./conversation.js";
import { parseReplies } from "./markdown/parsing.js";
import { Drafts } from "./storage.js";

const PAGE_ITEMS = 100;

export class Chat {
  /** Null until the snapshot has come. */
  conversation = null;
  #lifetime = new AbortController();

  /** The listener has `loaded()`, `changed(change)`, `advanced(frame)` and `connectionChanged()`. */
  constructor(agent, id, listener) {
    this.agent = agent;
    this.id = id;
    this.api = sessionApi(agent, id);
    this.drafts = new Drafts(agent, id);
    const load = async (signal) => {
      const snapshot = await this.#page("", {}, signal);
      this.conversation = new Conversation(snapshot);
      listener.loaded();
      return snapshot.cursor;
    };
    const frame = (frame) => {
      this.conversation.advance(frame, listener.changed);
      listener.advanced(frame);
    };
    const changed = listener.connectionChanged;
    this.connection = new Connection(this.api, { load, frame, changed }, this.#lifetime.signal);
  }

  get closed() {
    return this.#lifetime.signal.aborted;
  }

  close() {
    this.#lifetime.abort();
  }

  history(at, before) {
    return this.#page("/history", { at, before }, this.#lifetime.signal);
  }

  events(after, limit) {
    return this.api.get("/events", { after, limit }, this.#lifetime.signal);
  }

  async media(id) {
    return (await this.api.media(id, this.#lifetime.signal)).blob();
  }

  /** The page changes only when the command's events arrive, so it must be listening. */
  async command(path, body) {
    const reply = await this.api.post(path, body);
    if (!this.closed && ["off", "lost"].includes(this.connection.state)) this.connection.connect();
    return reply;
  }

  async #page(path, query, signal) {
    const page = await this.api.get(path, { ...query, limit: PAGE_ITEMS }, signal);
    await parseReplies(page.items);
    signal.throwIfAborted();
    return page;
  }
}
