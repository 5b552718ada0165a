import { $ } from "./dom.js";
import { say, unsay } from "./i18n.js";
import { recall, remember } from "./storage.js";

const FITS_A_HEADER = /^[ -~]+$/;
let asking = null;

export const currentToken = () => recall("token");

/** Moves `#token=...` into storage, so that it is in no bookmark, history entry or screenshot. */
export function takeTokenFromAddress() {
  // In a token, "+" is itself and not a space.
  const token = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token");
  if (token === null) return;
  const rest = new URLSearchParams(location.hash.slice(1));
  rest.delete("token");
  history.replaceState(null, "", `#${rest}`);
  if (FITS_A_HEADER.test(token)) accept(token);
}

/** Resolves once there is another token to try. Requests that fail together share one form. */
export async function replaceToken(refused) {
  if (currentToken() !== refused) return;
  if (!asking) {
    asking = Promise.withResolvers();
    if (refused) say($("token-problem"), "token.refused");
    else unsay($("token-problem"));
    $("access").showModal();
  }
  await asking.promise;
}

function accept(token) {
  remember("token", token);
  asking?.resolve();
  asking = null;
  $("token").value = "";
  $("access").close();
}

$("access-form").addEventListener("submit", (event) => {
  event.preventDefault();
  const token = $("token").value.trim();
  if (FITS_A_HEADER.test(token)) accept(token);
  else say($("token-problem"), "token.refused");
});

// Nothing works without it, so Escape must not leave a dead page.
$("access").addEventListener("close", () => asking && $("access").showModal());
