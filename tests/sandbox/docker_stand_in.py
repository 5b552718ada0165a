"""The part of Docker's Engine API that perdure uses, after moby's `api/swagger.yaml`.

A container is a folder and bubblewrap's namespaces, which an exec enters. The settings of
`HostConfig` are recorded and not applied.
"""

import base64
import contextlib
import io
import json
import os
import re
import shutil
import socket
import struct
import subprocess
import tarfile
import tempfile
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from subprocess import DEVNULL, PIPE
from urllib.parse import parse_qsl, urlsplit

import psutil

from perdure.sandbox.bubblewrap import NOBODY

IMAGE = "example/tools:1"
AS_ROOT = os.geteuid() == 0
DROP = ["/usr/bin/setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] * AS_ROOT
ENVIRONMENT = {"PATH": "/usr/bin:/bin"}


class Refusal(Exception):
    """A status and a message."""


class Container:
    def __init__(self, name, config, folder):
        self.id, self.name, self.config = uuid.uuid4().hex, name, config
        self.folder, self.process, self.paused = folder / self.id, None, False
        self.folder.mkdir()
        if AS_ROOT:
            os.chown(self.folder, NOBODY, NOBODY)

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self):
        line = ["bwrap", "--unshare-pid", "--unshare-net", "--as-pid-1", "--bind", self.folder, "/"]
        for path in ("/usr", "/bin", "/lib", "/lib64"):
            line += ["--ro-bind-try", path, path]
        line += ["--proc", "/proc", "--dir", "/dev", "--symlink", "/proc/self/fd", "/dev/fd"]
        for path in ("/dev/null", "/dev/zero"):
            line += ["--dev-bind", path, path]
        line += [*DROP, "/bin/sh", "-c", 'echo; exec "$@"', "sh"]
        line += [*self.config["Entrypoint"], *self.config["Cmd"]]
        self.process = subprocess.Popen(line, env=ENVIRONMENT, stdin=DEVNULL, stdout=PIPE)
        with self.process.stdout as output:
            assert output.readline()
        [self.first] = psutil.Process(self.process.pid).children()

    def enter(self, config):
        assert self.first.is_running()
        # What is entered signals every process that it sees.
        assert not Path(f"/proc/{self.first.pid}/ns/pid").samefile("/proc/self/ns/pid")
        line = ["/usr/bin/nsenter", f"-t{self.first.pid}", "--pid", "--mount", "--net", "--root"]
        line += ["--wd"] if AS_ROOT else ["--wd", "--user", "--preserve-credentials"]
        given = [*(self.config.get("Env") or ()), *(config["Env"] or ())]
        return subprocess.Popen(
            [*line, *DROP, "/usr/bin/setsid", *config["Cmd"]],
            env=ENVIRONMENT | dict(each.split("=", 1) for each in given),
            bufsize=0,
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
        )

    def commands(self):
        """The first word of each living process in it."""
        found = []
        for each in psutil.process_iter():
            with contextlib.suppress(OSError, psutil.Error):
                if Path(f"/proc/{each.pid}/ns/pid").samefile(f"/proc/{self.first.pid}/ns/pid"):
                    found += each.cmdline()[:1]
        return found

    def stop(self):
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.first.kill()
            self.process.wait()


class StandIn(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, folder):
        self._short = tempfile.TemporaryDirectory()  # a socket's path has at most 107 bytes
        super().__init__(f"{self._short.name}/engine", Handler)
        self.url, self.folder = f"unix://{self.server_address}", folder
        self.containers, self.execs, self.images, self.pulls = {}, {}, {IMAGE}, []
        self.lock = threading.RLock()
        self.before_create = lambda: None
        self.passes_on_hang_ups = True
        """If not, it is as when the caller's machine vanishes."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def add(self, name, config):
        self.containers[name] = Container(name, config, self.folder)
        return self.containers[name]

    def find(self, name):
        for each in self.containers.values():
            if name in (each.name, each.id):
                return each
        raise Refusal(404, f"No such container: {name}")

    def remove(self, *containers):
        with self.lock:
            for each in containers or list(self.containers.values()):
                self.containers.pop(each.name).stop()
                shutil.rmtree(each.folder)

    def close(self):
        self.shutdown()
        self.server_close()
        self.remove()
        self._short.cleanup()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def route(self):
        url = urlsplit(self.path)
        self.query = dict(parse_qsl(url.query))
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        request = f"{self.command} {re.sub(r'^/v[0-9.]+/', '/', url.path)}"
        if request == "POST /containers/create":
            self.server.before_create()
        with contextlib.suppress(ConnectionError):
            try:
                for pattern, method in ROUTES.items():
                    if match := re.fullmatch(pattern, request):
                        with self.server.lock:
                            later = method(self, *match.groups())
                        return later and later()
                raise Refusal(501, f"The stand-in lacks {request}")
            except Refusal as refusal:
                self.answer(refusal.args[0], {"message": refusal.args[1]})

    do_GET = do_POST = do_DELETE = route

    def answer(self, status, body=b"", headers=()):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in dict(headers or {"Content-Length": len(data)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def pull(self):
        self.server.pulls.append(image := f"{self.query['fromImage']}:{self.query['tag']}")
        if image.startswith("private"):
            raise Refusal(404, f"pull access denied for {image}")
        lines = [{"status": "Pulling"}]
        if image.startswith("huge"):
            lines.append({"errorDetail": {"message": "no space left on device"}})
        else:
            self.server.images.add(image)
        chunks = [*(json.dumps(each).encode() + b"\r\n" for each in lines), b""]
        data = b"".join(b"%x\r\n%s\r\n" % (len(each), each) for each in chunks)
        self.answer(200, data, {"Transfer-Encoding": "chunked"})

    def create(self):
        name, image = self.query["name"], self.body["Image"]
        if not re.fullmatch(r"/?[a-zA-Z0-9][a-zA-Z0-9_.-]+", name):
            raise Refusal(400, "Invalid container name")
        if image not in self.server.images:
            raise Refusal(404, f"No such image: {image}")
        if name in self.server.containers:
            raise Refusal(409, f'Conflict. The container name "/{name}" is already in use')
        self.answer(201, {"Id": self.server.add(name, self.body).id, "Warnings": []})

    def listing(self):
        wanted = [each.split("=") for each in json.loads(self.query["filters"])["label"]]
        found = [
            {"Id": each.id, "Labels": labels}
            for each in self.server.containers.values()
            if (labels := each.config.get("Labels")) and (each.running or self.query["all"] == "1")
            if all(labels.get(name) == value for name, value in wanted)
        ]
        self.answer(200, found)

    def inspect(self, name):
        found = self.server.find(name)
        state = {"Running": found.running, "Paused": found.paused, "Dead": False}
        self.answer(200, {"Id": found.id, "State": state, "Config": {"Labels": {}} | found.config})

    def start(self, name):
        if (found := self.server.find(name)).paused:
            raise Refusal(409, "cannot start a paused container, try unpause instead")
        if found.running:
            return self.answer(304)
        found.start()
        return self.answer(204)

    def unpause(self, name):
        self.server.find(name).paused = False
        self.answer(204)

    def remove(self, name):
        if (found := self.server.find(name)).running and self.query["force"] != "True":
            raise Refusal(409, "container is running")
        self.server.remove(found)
        self.answer(204)

    def archive(self, name):
        if not (path := self.server.find(name).folder / self.query["path"].lstrip("/")).exists():
            raise Refusal(404, "Could not find the file")
        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
            archive.add(path, path.name)
        stat = base64.b64encode(json.dumps({"name": path.name}).encode()).decode()
        headers = {"Content-Length": data.tell(), "X-Docker-Container-Path-Stat": stat}
        self.answer(200, data.getvalue(), headers)

    def active(self, name):
        if not (found := self.server.find(name)).running or found.paused:
            raise Refusal(409, f"container {found.id} is not running")
        return found

    def exec_create(self, name):
        assert self.body["AttachStdin"]
        assert not self.body["Tty"]
        self.server.execs[id := uuid.uuid4().hex] = [self.active(name).id, self.body, None]
        self.answer(201, {"Id": id})

    def exec_inspect(self, id):
        code = self.server.execs[id][2].poll()
        code = 128 - code if code and code < 0 else code
        self.answer(200, {"Running": code is None, "ExitCode": code})

    def exec_start(self, id):
        container, config, _ = self.server.execs[id]
        process = self.server.execs[id][2] = self.active(container).enter(config)
        kind = "application/vnd.docker.multiplexed-stream"
        self.answer(101, b"", {"Content-Type": kind, "Connection": "Upgrade", "Upgrade": "tcp"})
        self.close_connection = True
        return lambda: self.attach(process)

    def attach(self, process):
        """As with the engine, a caller who hangs up closes the input and signals nothing."""
        writing, passes_on = threading.Lock(), self.server.passes_on_hang_ups

        def feed():
            with contextlib.suppress(OSError), process.stdin:
                while data := self.connection.recv(2**16):
                    process.stdin.write(data)
                if not passes_on:
                    process.wait()

        def copy(stream, source):
            with source:
                while data := source.read(2**15):
                    with writing, contextlib.suppress(OSError):
                        self.wfile.write(struct.pack(">BxxxL", stream, len(data)) + data)

        with ThreadPoolExecutor() as threads:
            threads.submit(feed)
            errors = threads.submit(copy, 2, process.stderr)
            copy(1, process.stdout)
            errors.result()
            process.wait()
            self.connection.shutdown(socket.SHUT_RDWR)


ROUTES = {
    "GET /version": lambda handler: handler.answer(200, {"ApiVersion": "1.45"}),
    "GET /_ping": lambda handler: handler.answer(200, b"OK"),
    "POST /images/create": Handler.pull,
    "POST /containers/create": Handler.create,
    "GET /containers/json": Handler.listing,
    "GET /containers/([^/]+)/json": Handler.inspect,
    "GET /containers/([^/]+)/archive": Handler.archive,
    "POST /containers/([^/]+)/start": Handler.start,
    "POST /containers/([^/]+)/unpause": Handler.unpause,
    "DELETE /containers/([^/]+)": Handler.remove,
    "POST /containers/([^/]+)/exec": Handler.exec_create,
    "POST /exec/([^/]+)/start": Handler.exec_start,
    "GET /exec/([^/]+)/json": Handler.exec_inspect,
}
