// What survives a refresh. Apps mounted under different paths of one host keep apart.
const prefix = `perdure:${location.pathname}:`;
// Storage can be off or full. What it refuses still lasts as long as the page.
const refused = new Map();

export function recall(key) {
  if (refused.has(key)) return refused.get(key);
  try {
    return JSON.parse(localStorage.getItem(prefix + key));
  } catch {
    return null;
  }
}

/** Null forgets it. */
export function remember(key, value) {
  try {
    localStorage.removeItem(prefix + key);
    if (value !== null) localStorage.setItem(prefix + key, JSON.stringify(value));
    refused.delete(key);
  } catch {
    refused.set(key, value);
  }
}

/** What was typed in one conversation and not yet sent, by name. */
export class Drafts {
  #key;

  constructor(agent, id) {
    this.#key = `drafts:${JSON.stringify([agent, id])}`;
  }

  get(name) {
    return recall(this.#key)?.[name];
  }

  /** An empty value forgets it. */
  set(name, value) {
    const drafts = { ...recall(this.#key), [name]: value };
    if (!value) delete drafts[name];
    remember(this.#key, Object.keys(drafts).length ? drafts : null);
  }

  clear() {
    remember(this.#key, null);
  }
}
