// The selected conversation lives in the URL's fragment, which no server or proxy sees.
import { recall, remember } from "./storage.js";

export const addressOf = (agent, session) => `#${new URLSearchParams({ agent, session })}`;

export function readAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  return { agent: fragment.get("agent"), id: fragment.get("session") };
}

export function writeAddress(agent, id) {
  history.replaceState(null, "", addressOf(agent, id));
  remember("agent", agent);
  remember(`session:${agent}`, id);
}

export const lastAgent = () => recall("agent");
export const lastSession = (agent) => recall(`session:${agent}`);
