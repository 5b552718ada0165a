"""A stdio server of the revision 2025-06-18 with no SDK, for what the SDK would not let it do.

It ignores cancellations. Its argument is JSON: `tools`, and optionally `revision`,
`stubborn` (only SIGKILL ends it) or `needs` (a file without which it does not start).
"""

import json
import os
import signal
import sys
from pathlib import Path

config = json.loads(sys.argv[1])
tools = [{"inputSchema": {"type": "object"}, **each} for each in config["tools"]]
asking = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(id, name, arguments):
    if "stdout" in arguments:
        print(arguments["stdout"], flush=True)
        print(arguments["stdout"], file=sys.stderr, flush=True)
    if "ledger" in arguments:
        with Path(arguments["ledger"]).open("a") as ledger:
            ledger.write(f"began {os.getpid()}\n")
    elif "ask" in arguments:
        asking[f"q{id}"] = id
        send(id=f"q{id}", method="elicitation/create", params=arguments["ask"])
    elif "reply" in arguments:
        send(id=id, **arguments["reply"])
    else:
        send(id=id, result=text(str(os.getpid()) if name == "pid" else f"{name} {arguments}"))


if "needs" in config and not Path(config["needs"]).exists():
    sys.exit(f"Cannot log in with {os.environ.get('API_KEY')}")
if config.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if os.fork():  # as under npx or uvx, the server is not the process that was started
        os.wait()
        sys.exit()

for line in sys.stdin:
    message = json.loads(line)
    id, params = message.get("id"), message.get("params", {})
    match message.get("method"):
        case "initialize":
            about = {"serverInfo": {"name": "bare", "version": "1"}, "capabilities": {"tools": {}}}
            send(id=id, result={"protocolVersion": config.get("revision", "2025-06-18"), **about})
        case "tools/list":
            end = int(params.get("cursor", 0)) + 2
            more = {"nextCursor": str(end)} if end < len(tools) else {}
            send(id=id, result={"tools": tools[end - 2 : end], **more})
        case "tools/call":
            call(id, params["name"], params["arguments"])
        case None:
            answer = message.get("result", {"action": "refused"})
            send(id=asking.pop(id), result=text(json.dumps(answer, sort_keys=True)))
        case _ if id is not None:
            send(id=id, error={"code": -32601, "message": "Method not found"})

while config.get("stubborn"):
    signal.pause()
