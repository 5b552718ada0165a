// The official client, driven by one JSON command a line. It answers each with one line.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../../.cache/ag-ui/", import.meta.url));
const { HttpAgent } = require("@ag-ui/client");

const pages = new Map();
let warnings = [];
console.warn = console.error = (...parts) => warnings.push(parts.join(" "));

for await (const line of createInterface({ input: process.stdin })) {
  const { page, url, threadId, add, state, leaveAt, parameters } = JSON.parse(line);
  if (!pages.has(page)) pages.set(page, new HttpAgent({ url, threadId }));
  const agent = pages.get(page);
  agent.addMessages(add);
  if (state) agent.setState(state);
  const events = [];
  let thrown = null;
  warnings = [];
  const onEvent = ({ event }) => {
    events.push(event);
    if (event.type === leaveAt) agent.abortRun();
  };
  await agent.runAgent(parameters, { onEvent }).catch((error) => (thrown = String(error)));
  const { messages, pendingInterrupts: interrupts } = agent;
  console.log(
    JSON.stringify({ events, messages, state: agent.state, interrupts, thrown, warnings }),
  );
}
