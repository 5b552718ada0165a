const LAST_MILLISECOND = 9_999_999_999_999;

/** `crypto.randomUUID` is missing on plain-http hosts. */
export function randomId(bytes = 16) {
  const values = crypto.getRandomValues(new Uint8Array(bytes));
  return Array.from(values, (value) => value.toString(16).padStart(2, "0")).join("");
}

/** The server lists by id, so ids that count down put the newest first, for good. */
export function newSessionId() {
  return `${LAST_MILLISECOND - Date.now()}-${randomId(4)}`;
}
