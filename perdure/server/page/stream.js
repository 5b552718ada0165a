// Server-sent events over fetch. EventSource sends no token, and hides statuses and keepalives.
import { ApiError, unreachable } from "./api.js";

const SILENCE_MS = 40_000; // the server speaks every 15 s

/** Yields `{id, data}` for each event, and `{}` for each comment. An `error` event throws. */
export async function* readStream(api, cursor, depth, signal) {
  const hangUp = new AbortController();
  let watchdog;
  const heard = () => {
    clearTimeout(watchdog);
    watchdog = setTimeout(() => hangUp.abort(), SILENCE_MS);
  };
  try {
    heard();
    const response = await api.stream(cursor, depth, AbortSignal.any([signal, hangUp.signal]));
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let event = {};
    for (;;) {
      const { done, value } = await reader.read().catch(unreachable);
      if (done) return;
      heard();
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop();
      for (const line of lines) {
        if (line.startsWith("id: ")) event.id = line.slice("id: ".length);
        else if (line.startsWith("data: ")) event.data = line.slice("data: ".length);
        else if (line.startsWith("event: ")) event.type = line.slice("event: ".length);
        else if (line === "") {
          if (event.type === "error") throw new ApiError(500, JSON.parse(event.data).error);
          yield event;
          event = {};
        }
      }
    }
  } finally {
    clearTimeout(watchdog);
    hangUp.abort();
  }
}
