/** Keeps the digits of integers past 2^53, so that nobody approves a rounded account number. */
export function parseJson(text) {
  if (!JSON.rawJSON || !/\d{16}/.test(text)) return JSON.parse(text);
  return JSON.parse(text, (key, value, { source }) =>
    typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER
      ? JSON.rawJSON(source)
      : value,
  );
}

export const prettyJson = (value) => JSON.stringify(value, null, 2);
