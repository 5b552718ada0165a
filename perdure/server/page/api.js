// URLs are relative, because the app may be mounted under a prefix.
import { t } from "./i18n.js";
import { parseJson } from "./json.js";
import { currentToken, replaceToken } from "./token.js";

const TIMEOUT_MS = 60_000; // longer than the server waits for an actor
const UPLOAD_TIMEOUT_MS = 300_000;

export class ApiError extends Error {
  /** Status 0 says that no reply came. */
  constructor(status = 0, message = t("unreachable")) {
    super(message);
    this.status = status;
  }

  /** The server is away, starting or stopping, so the same request may yet succeed. */
  get passing() {
    return [0, 408, 429, 502, 503, 504].includes(this.status);
  }
}

/** A successful response with its body unread, or an ApiError. */
export async function open(path, { method = "GET", query = {}, body, signal, timeout } = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  const url = `api/${path}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
  for (;;) {
    const token = currentToken();
    const headers = {};
    if (token) headers.Authorization = `Bearer ${token}`;
    if (body) headers["Content-Type"] = "application/json";
    const response = await fetch(url, {
      method,
      headers,
      body: body && JSON.stringify(body),
      cache: "no-store",
      signal: AbortSignal.any([signal, timeout && AbortSignal.timeout(timeout)].filter(Boolean)),
    }).catch(unreachable);
    if (response.ok) return response;

    const reply = await response.json().catch(() => null);
    const scheme = response.headers.get("WWW-Authenticate") ?? "";
    if (response.status === 401 && /^Bearer\b/i.test(scheme)) {
      await replaceToken(token);
    } else {
      // `detail` is what the authentication of a surrounding FastAPI app says.
      const message = [reply?.error, reply?.detail].find((each) => typeof each === "string");
      throw new ApiError(response.status, message ?? `HTTP ${response.status}`);
    }
  }
}

export async function request(path, options) {
  const response = await open(path, { timeout: TIMEOUT_MS, ...options });
  const text = await response.text().catch(unreachable);
  try {
    return text ? parseJson(text) : null;
  } catch {
    return unreachable(); // something else answered in its place, such as a login page
  }
}

export function unreachable() {
  throw new ApiError();
}

/** The routes of one session. */
export function sessionApi(agent, id) {
  const base = `sessions/${encodeURIComponent(id)}`;
  return {
    get: (path, query, signal) => request(base + path, { query: { agent, ...query }, signal }),
    post: (path, body = {}) => {
      const timeout = Array.isArray(body.message) ? UPLOAD_TIMEOUT_MS : TIMEOUT_MS;
      return request(base + path, { method: "POST", query: { agent }, body, timeout });
    },
    delete: () => request(base, { method: "DELETE", query: { agent } }),
    media: (path, signal) => open(base + path, { query: { agent }, signal }),
    stream: (after, depth, signal) =>
      open(`${base}/stream`, { query: { agent, after, depth }, signal }),
  };
}
