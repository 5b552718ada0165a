"""AgentRun as its documents describe it: REST routes, and an MCP server that runs real commands.

Each sandbox is one bubblewrap, which lasts until it is deleted. NAS and OSS are folders.
"""

import asyncio
import itertools
import json
import shutil
import socket
import threading
from contextlib import contextmanager

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from starlette.requests import Request
from starlette.responses import JSONResponse

KEY, ACCOUNT = "sk-stand-in-0123456789", "1234"

_SERVE = """
sync() { echo >> /run/synced; }; export -f sync  # the real one would flush the host's disks
while read n; do
  (bash -c "$(</run/$n)" </dev/null >/run/$n.out 2>/run/$n.err; echo $n $?) &
done
"""


class Machine:
    def __init__(self, folder, statuses):
        self.folder, self.statuses = folder, statuses
        self._numbers, self._waiting = itertools.count(), {}

    async def boot(self, mounts):
        line = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        line += ["--proc", "/proc", "--dev", "/dev"]
        for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
            line += ["--ro-bind-try", path, path]
        own = {f"/{name}": self.folder / name for name in ("home", "mnt", "data", "tmp", "run")}
        for inside, outside in (own | mounts).items():
            outside.mkdir(parents=True, exist_ok=True)
            line += ["--bind", str(outside), inside]
        pipe, environment = asyncio.subprocess.PIPE, {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
        line[0] = shutil.which("bwrap")
        self._process = await asyncio.create_subprocess_exec(
            *line, "bash", "-c", _SERVE, stdin=pipe, stdout=pipe, env=environment
        )
        self._reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self._process.stdout:
            number, code = map(int, line.split())
            self._waiting.pop(number).set_result(code)
        for each in self._waiting.values():
            each.set_result(137)

    async def run(self, command):
        file = self.folder / "run" / str(number := next(self._numbers))
        file.write_text(command)
        self._waiting[number] = ended = asyncio.get_running_loop().create_future()
        self._process.stdin.write(b"%d\n" % number)
        code = await asyncio.shield(ended)
        out, err = (file.with_suffix(end).read_text() for end in (".out", ".err"))
        return {"exitCode": code, "stdout": out, "stderr": err}

    async def end(self):
        self._process.stdin.close()
        await self._process.wait()
        await self._reading


class StandIn:
    def __init__(self):
        self.machines, self._serial = {}, itertools.count()
        self._tools = tools = MCPServer("agentrun", log_level="CRITICAL")
        tools.tool(structured_output=False)(self.process_exec_cmd)
        tools.tool(structured_output=False)(self.write_file)
        self._mcp = tools.streamable_http_app(stateless_http=True, json_response=True)

    def reset(self, folder):
        self.drop_sandboxes()
        self.folder, self.nas = folder, folder / "nas"
        self.requests = []
        self.refusals = {}  # by method, the statuses that the next REST requests get
        self.statuses = ["READY"]  # what a new sandbox goes through
        self.mounts_work = True
        self.rewrite = lambda text: text
        self.lose_answers = 0

    def drop_sandboxes(self):
        while self.machines:
            asyncio.run_coroutine_threadsafe(self.machines.popitem()[1].end(), self._loop).result()

    def sent(self, method):
        return [body for verb, _, body in self.requests if verb == method]

    async def process_exec_cmd(self, command: str, cwd: str, timeout: int, context: Context) -> str:
        id = context.request_context.request.headers["mcp-session-id"]
        result = await asyncio.wait_for(self.machines[id].run(f"cd {cwd}; {command}"), timeout)
        answer = json.dumps({"status": "completed", "result": result}, indent=2)
        banner = f"### process_exec_cmd\n\n**Sandbox ID (MCP Session ID):** `{id}`"
        return self.rewrite(f"{banner}\n\n**Response:**\n{answer}")

    async def write_file(self, path: str, content: str, context: Context) -> str:
        machine = self.machines[context.request_context.request.headers["mcp-session-id"]]
        (machine.folder / path.lstrip("/")).write_text(self.rewrite(content))
        return "Written."

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            self._loop = asyncio.get_running_loop()
            return await self._mcp(scope, receive, send)
        request = Request(scope, receive)
        if (key := request.headers.get("x-api-key")) != KEY:
            status, answer = 401, {"message": f"Bad key {key}"}
        elif request.headers.get("x-acs-parent-id") != ACCOUNT:
            status, answer = 403, {"message": "Bad account"}
        elif scope["path"] != "/mcp":
            status, answer = await self._rest(request)
        elif request.headers.get("mcp-session-id") not in self.machines:
            status, answer = 404, {"message": "Sandbox not found"}
        elif self.lose_answers:
            self.lose_answers -= 1
            await self._mcp(scope, receive, lambda _: asyncio.sleep(0))
            status, answer = 502, {}
        else:
            return await self._mcp(scope, receive, send)
        return await JSONResponse(answer, status)(scope, receive, send)

    async def _rest(self, request):
        method, path = request.method, request.url.path
        body = await request.json() if method == "POST" else None
        self.requests.append((method, path, body))
        if self.refusals.get(method):
            return self.refusals[method].pop(0), {"code": "REFUSED", "message": f"Not for {KEY}"}
        if (method, path) == ("POST", "/2025-09-10/sandboxes"):
            return await self._create(body)
        if (id := path.removeprefix("/2025-09-10/sandboxes/")) not in self.machines:
            return 404, {"code": "ERR_NOT_FOUND"}
        if method == "DELETE":
            await (machine := self.machines.pop(id)).end()
            if machine.statuses == ["TERMINATED"]:  # still listed, but gone from the data plane
                return 200, {"code": "ERROR", "message": "Sandbox not found"}
            return 200, {"code": "SUCCESS"}
        statuses = self.machines[id].statuses
        status = statuses.pop(0) if statuses[1:] else statuses[0]
        return 200, {"code": "SUCCESS", "data": {"sandboxId": id, "status": status}}

    async def _create(self, body):
        if body["sandboxId"] in self.machines:
            return 409, {"code": "ERR_ALREADY_EXISTS"}
        mounts = {}
        for each in body.get("nasMountConfig", {}).get("mountPoints", []):
            mounts[each["mountDir"]] = self.nas / each["remotePath"].lstrip("/")
        for each in body.get("ossMountConfig", {}).get("mountPoints", []):
            mounts[each["mountDir"]] = self.folder / f"{each['bucketName']}{each['bucketPath']}"
        machine = Machine(self.folder / f"machine-{next(self._serial)}", [*self.statuses])
        await machine.boot(mounts if self.mounts_work else {})
        self.machines[body["sandboxId"]] = machine
        return 200, {"code": "SUCCESS", "data": {"status": "CREATING"}}


@contextmanager
def serving():
    stand_in = StandIn()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stand_in.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(stand_in, log_config=None, loop="asyncio", interface="asgi3")
        server = uvicorn.Server(config)
        (thread := threading.Thread(target=server.run, args=[[listener]], daemon=True)).start()
        try:
            yield stand_in
        finally:
            stand_in.drop_sandboxes()
            server.should_exit = True
            thread.join()
