// The server parses Markdown. A tree is null when its text is to stay plain.
import { request } from "../api.js";
import { textOf } from "../conversation.js";

// The server's bounds.
export const MAX_TEXT_CHARS = 100_000;
const MAX_BATCH_CHARS = 400_000;
const MAX_TEXTS = 200;

const TIMEOUT_MS = 10_000;
const CACHED_TEXTS = 400;
const cache = new Map();

/** Undefined for each text if the server could not be asked. */
export async function parse(texts) {
  const options = { method: "POST", body: { texts }, timeout: TIMEOUT_MS };
  const reply = await request("markdown", options).catch(() => null);
  return reply?.trees ?? texts.map(() => undefined);
}

export const parsedBefore = (text) => cache.get(text);

/** Parses a page's replies before it is shown, so that their source never flashes by. */
export async function parseReplies(items) {
  const texts = items
    .filter((item) => item.role === "assistant")
    .map((item) => (item.status === "generating" ? textOf(item).trimEnd() : textOf(item)));
  const unknown = [];
  for (const text of new Set(texts)) {
    if (cache.has(text)) keep(text, cache.get(text));
    else if (text.length <= MAX_TEXT_CHARS) unknown.push(text);
  }
  for (const batch of batches(unknown)) {
    const trees = await parse(batch);
    if (trees[0] === undefined) return;
    batch.forEach((text, index) => keep(text, trees[index]));
  }
}

function keep(text, tree) {
  cache.delete(text);
  cache.set(text, tree);
  if (cache.size > CACHED_TEXTS) cache.delete(cache.keys().next().value);
}

function* batches(texts) {
  let batch = [];
  let chars = 0;
  for (const text of texts) {
    if (batch.length === MAX_TEXTS || chars + text.length > MAX_BATCH_CHARS) {
      yield batch;
      batch = [];
      chars = 0;
    }
    batch.push(text);
    chars += text.length;
  }
  if (batch.length) yield batch;
}
