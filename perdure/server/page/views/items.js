import { AssistantMessage, UserMessage } from "./messages.js";
import { NoteView } from "./notes.js";
import { ToolCard } from "./tool-card.js";

/** `session` is the chat or one of its descendants. `live` is false in a rewound conversation. */
export function viewOf(item, session, live) {
  if (item.kind === "note") return new NoteView(item);
  if (item.role === "tool") return new ToolCard(item, session, live);
  return item.role === "assistant" ? new AssistantMessage() : new UserMessage(item, session);
}
