// A conversation's descendants. They share its one stream, and each is loaded only to be shown.
const SAID_CHARS = 200;

export class Team {
  #chat;
  #onSpeakers;
  #watchers = new Map();
  /** By address: `{agent, id, text}` of the reply that a descendant is writing. */
  #speaking = new Map();

  constructor(chat, onSpeakers) {
    this.#chat = chat;
    this.#onSpeakers = onSpeakers;
  }

  get speakers() {
    return Array.from(this.#speaking.values(), (each) => each.agent);
  }

  /** The start of what it is saying, or null. */
  saying(address) {
    return this.#speaking.get(address)?.text ?? null;
  }

  /** A stream from a snapshot tells of each working child from its start. */
  reset() {
    this.#speaking.clear();
  }

  /** The descendant that an item of `parent` links to. It reads as the chat does. */
  child(parent, { seq }) {
    const chat = this.#chat;
    const address = parent.address ? `${parent.address}-${seq}` : `${seq}`;
    const route = `/children/${address}`;
    return {
      address,
      team: this,
      get closed() {
        return chat.closed;
      },
      snapshot: () => chat.page(route),
      history: (at, before) => chat.page(`${route}/history`, { at, before }),
      media: (id) => chat.media(id, route),
      scope: (last) => chat.scope(last, route),
    };
  }

  watch(address, watcher) {
    this.#watchers.set(address, watcher);
  }

  unwatchBelow(address) {
    for (const each of this.#watchers.keys()) {
      if (each.startsWith(`${address}-`)) this.#watchers.delete(each);
    }
  }

  hear(frame) {
    const { address } = frame;
    const speakers = this.#speaking.size;
    for (const change of frame.changes) {
      if (address) this.#listen(frame, change);
      const { child, content } = change.item ?? {};
      if (child && content.some((block) => block.type === "tool_result")) {
        this.#forget(address ? `${address}-${child.seq}` : `${child.seq}`);
      }
    }
    if (speakers !== this.#speaking.size) this.#onSpeakers();
    this.#watchers.get(address)?.(frame);
  }

  #listen({ address, source }, { op, item, id, text }) {
    const speech = this.#speaking.get(address);
    if (item?.role === "assistant" && item.status === "generating") {
      this.#speaking.set(address, { agent: source.agent, id: item.id, text: item.content[0].text });
    } else if (op === "text" && id === speech?.id) {
      if (speech.text.length < SAID_CHARS) speech.text += text;
    } else if (speech && (op === "drop" ? id : item?.id) === speech.id) {
      this.#speaking.delete(address);
    }
  }

  #forget(address) {
    this.#watchers.delete(address);
    this.#speaking.delete(address);
  }
}
