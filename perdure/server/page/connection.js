// Loads one snapshot, then follows the log from its cursor, through any outage.
import { ApiError } from "./api.js";
import { parseJson } from "./json.js";
import { readStream } from "./stream.js";

const FIRST_RETRY_MS = 200;
const LONGEST_RETRY_MS = 2000;
const EVERY_DEPTH = 1000;

export function backOff(failures) {
  const longest = Math.min(FIRST_RETRY_MS * 2 ** failures, LONGEST_RETRY_MS);
  return new Promise((resolve) => setTimeout(resolve, longest * (0.75 + Math.random() / 4)));
}

export class Connection {
  /** "connecting", "live", "lost", "off" (by choice) or "failed" (with `error`). */
  state = "connecting";
  error = null;
  #api;
  #listener;
  #cursor = null;
  #attempt = new AbortController();

  /**
   * The listener has `load(signal)`, which gives a cursor, `frame(frame)` and `changed()`.
   * Once its `nested()` is true, the stream takes in the session's descendants.
   */
  constructor(api, listener, lifetime) {
    this.#api = api;
    this.#listener = listener;
    lifetime.addEventListener("abort", () => this.#attempt.abort());
    // A browser has six connections to a host, and each stream takes one.
    const onVisibility = () => {
      if (this.state === "off" || this.state === "failed") return;
      if (!document.hidden) this.connect();
      else if (this.#cursor) this.#attempt.abort();
    };
    document.addEventListener("visibilitychange", onVisibility, { signal: lifetime });
  }

  connect() {
    this.#attempt.abort();
    this.#attempt = new AbortController();
    if (this.state !== "lost") this.#become("connecting");
    this.#follow(this.#attempt.signal);
  }

  disconnect() {
    this.#attempt.abort();
    this.#become("off");
  }

  async #follow(signal) {
    for (let failures = 0; !signal.aborted; failures++) {
      try {
        if (!this.#cursor) this.#cursor = await this.#listener.load(signal);
        if (document.hidden) return;
        // Only a plain stream is shared on the server, so descendants wait until there is one.
        const nested = this.#listener.nested();
        const depth = nested ? EVERY_DEPTH : null;
        for await (const { id, data } of readStream(this.#api, this.#cursor, depth, signal)) {
          if (signal.aborted) return;
          failures = 0;
          this.#become("live");
          if (!data) continue;
          this.#listener.frame(parseJson(data));
          this.#cursor = id;
          if (nested !== this.#listener.nested()) break;
        }
        if (nested !== this.#listener.nested()) continue;
      } catch (error) {
        if (signal.aborted) return;
        if (!(error instanceof ApiError)) reportError(error);
        if (!error.passing) {
          // A refused cursor is of a log that was deleted, so what is shown is void too.
          const outdated = error.status === 400 && this.#cursor;
          this.#cursor = null;
          if (!outdated) return this.#become("failed", error);
          if (failures <= 1) continue;
        }
      }
      if (signal.aborted) return;
      this.#become("lost");
      await backOff(failures);
    }
  }

  #become(state, error = null) {
    if (state === this.state) return;
    this.state = state;
    this.error = error;
    this.#listener.changed();
  }
}
