import { $, h } from "../dom.js";

const TOAST_MS = 6000;
const KEPT_ANNOUNCEMENTS = 4;
let timer;

export function toast(text) {
  $("toast").replaceChildren(h("p", {}, text));
  clearTimeout(timer);
  timer = setTimeout(() => $("toast").replaceChildren(), TOAST_MS);
}

/** Runs something that the reader asked for, and says why if it fails. */
export async function attempt(chat, action) {
  try {
    await action();
  } catch (error) {
    if (!chat.closed) toast(error.message);
  }
}

/** For screen readers, which get whole replies and changes of state but never chunks. */
export function announce(text) {
  const announcer = $("announcer");
  announcer.append(h("p", {}, text));
  if (announcer.childElementCount > KEPT_ANNOUNCEMENTS) announcer.firstElementChild.remove();
}
