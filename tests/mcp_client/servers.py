"""Starting the tests' servers, and calling their tools through a session."""

import json
import subprocess
import sys
from pathlib import Path

from perdure.mcp import MCP
from perdure.testing import FunctionModel, ToolCall
from tests.agent.local import results

HERE = Path(__file__).parent
KINDS = ["stdio", "stdio-legacy", "http", "http-legacy", "sse"]


class Web:
    """The shop over HTTP. Started again, it has the same port."""

    def __init__(self):
        self.port = 0
        self.start()

    def start(self):
        command = [sys.executable, HERE / "shop.py", str(self.port)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def kill(self):
        with self.process:
            self.process.kill()


def shop(kind, web=None, **options):
    transport, _, protocol = kind.partition("-")
    if transport == "stdio":
        place = {"command": sys.executable, "args": [HERE / "shop.py"]}
    else:
        path = "sse" if transport == "sse" else "mcp"
        place = {"url": f"http://127.0.0.1:{web.port}/{path}", "transport": transport}
    return MCP("shop", protocol=protocol or "auto", **place | options)


def bare(*tools, name="bare", config=None, **options):
    listed = [each if isinstance(each, dict) else {"name": each} for each in tools]
    argument = json.dumps({"tools": listed, **(config or {})})
    return MCP(name, command=sys.executable, args=["-S", HERE / "bare.py", argument], **options)


class Obedient(FunctionModel):
    """Makes the call that `order` wrote. Other messages get the names of the tools on offer."""

    def __init__(self):
        super().__init__(self._reply)

    async def stream(self, request):
        self.tools = {each.name: each for each in request.tools}
        async for piece in super().stream(request):
            yield piece

    async def _reply(self, messages):
        last = messages[-1]
        if last.role == "user" and last.text.startswith("["):
            yield ToolCall(*json.loads(last.text))
        else:
            yield " ".join(self.tools) if last.role == "user" else last.text or "Done"


def order(tool, /, **arguments):
    return json.dumps([tool, arguments])


async def use(chat, tool, /, **arguments):
    """The result's state and text."""
    outcome = await chat.call(order(tool, **arguments))
    assert outcome.status == "completed", outcome.pending
    return (await results(chat))[-1]


async def offered(chat):
    return (await chat.call("Which tools?")).text.split()


class Ledger:
    def __init__(self, path):
        self.path = str(path)
        path.touch()

    def lines(self):
        return Path(self.path).read_text().splitlines()

    def pids(self):
        """Of the server, for each call that began."""
        return [int(line.split()[1]) for line in self.lines() if line.startswith("began ")]

    def go(self):
        with Path(self.path).open("a") as file:
            file.write("go\n")
