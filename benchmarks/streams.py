"""From a commit to the browser, and many open streams: `python -m benchmarks.streams`.

Times start at an event's `occurredAt`, which is taken before its commit, so they include the sync.
"""

import asyncio
import json
import re
import shutil
import statistics
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import psutil
from playwright.async_api import Browser, async_playwright
from rich.console import Console
from rich.table import Table

STREAMS = 500
WORDS = 300
HOLD_SECONDS = 20  # with the turn before it, each stream waits through two keepalives
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]

# The first animation frame after a word is in the document is the one that paints it.
WATCH_WORDS = """() => {
    window.painted = [];
    new MutationObserver(() => {
        const words = document.querySelector("main").textContent.match(/word\\d+/g) ?? [];
        const count = words.length;
        requestAnimationFrame(() => {
            while (painted.length < count) painted.push(Date.now());
        });
    }).observe(document.body, {subtree: true, childList: true, characterData: true});
}"""


@asynccontextmanager
async def serving() -> AsyncIterator[tuple[httpx.AsyncClient, psutil.Process]]:
    # Not the system's temporary folder, which may be in memory, where a sync costs nothing.
    with TemporaryDirectory(dir=".", prefix=".bench-") as folder:
        command = ["serve", "benchmarks.talker", "--port", "0", "--store", Path(folder, "store.db")]
        server = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "perdure", *command, stdout=asyncio.subprocess.PIPE
        )
        try:
            url = (await server.stdout.readline()).decode().split()[-1]
            async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
                yield http, psutil.Process(server.pid)
        finally:
            server.terminate()
            await server.wait()


async def say(http: httpx.AsyncClient, session: str, words: int) -> None:
    body = {"request_id": "only", "message": str(words)}
    (await http.post(f"api/sessions/{session}/turns", json=body)).raise_for_status()


async def log_of(http: httpx.AsyncClient, session: str) -> list[dict]:
    events: list[dict] = []
    path = f"api/sessions/{session}/events"
    while page := (await http.get(path, params={"after": len(events), "limit": 256})).json():
        events += page
    return events


class Reader:
    """A bare socket, so that the clients leave the processor to the server."""

    def __init__(self, session: str) -> None:
        self.session = session
        self.arrivals: list[tuple[int, float]] = []
        self.connected = asyncio.Event()

    async def read_a_turn(self, url: httpx.URL) -> None:
        lines, writer = await asyncio.open_connection(url.host, url.port)
        path = f"/api/sessions/{self.session}/stream"
        writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        try:
            async for line in lines:
                if line.startswith(b": connected"):
                    self.connected.set()
                elif line.startswith(b"id: "):
                    self.arrivals.append((int(line.rpartition(b":")[2]), time.time() * 1000))
                elif b'"turn/completed"' in line:
                    return
            raise ConnectionError(f"A stream of {self.session} was dropped.")
        finally:
            writer.close()


@asynccontextmanager
async def reading(http: httpx.AsyncClient, readers: list[Reader]) -> AsyncIterator[None]:
    """Opens the streams. The block ends once each has seen a whole turn."""
    async with asyncio.TaskGroup() as group:
        for reader in readers:
            group.create_task(reader.read_a_turn(http.base_url))
        for reader in readers:
            await reader.connected.wait()
        yield


async def delays(http: httpx.AsyncClient, readers: list[Reader]) -> list[float]:
    logs = {session: await log_of(http, session) for session in {r.session for r in readers}}
    found = []
    for reader in readers:
        log = logs[reader.session]
        if [seq for seq, _ in reader.arrivals] != [event["seq"] for event in log]:
            raise AssertionError(f"A stream of {reader.session} has a gap or a repeat.")
        found += [at - log[seq - 1]["occurredAt"] for seq, at in reader.arrivals]
    return found


async def until_painted(http: httpx.AsyncClient, browser: Browser, session: str) -> list[float]:
    async with await browser.new_page() as page:
        async with page.expect_response(re.compile(f"/{session}/stream")):
            await page.goto(f"{http.base_url}#session={session}")
        await page.evaluate(WATCH_WORDS)
        await say(http, session, WORDS)
        await page.wait_for_function(f"() => painted.length >= {WORDS}", polling=500, timeout=0)
        painted = await page.evaluate("painted")
    committed = [
        event["occurredAt"]
        for event in await log_of(http, session)
        if event["type"] == "model/chunk"
        for _ in re.findall(
            r"word\d+", json.loads(event["payloadJson"])["chunk"]["content"][0]["text"]
        )
    ]
    return [shown - at for shown, at in zip(painted, committed, strict=True)]


async def measure(http: httpx.AsyncClient, server: psutil.Process, browser: Browser) -> None:
    table = Table("From the commit to", "p50, ms", "p99, ms", "Samples")

    def report(name: str, samples: list[float]) -> None:
        cuts = statistics.quantiles(samples, n=100, method="inclusive")
        table.add_row(name, f"{cuts[49]:.0f}", f"{cuts[98]:.0f}", f"{len(samples):,}")

    async with reading(http, lone := [Reader("lone")]):
        await say(http, "lone", WORDS)
    report("one stream", await delays(http, lone))
    report("the page's paint", await until_painted(http, browser, "alone"))

    before = server.memory_info().rss
    async with reading(http, apart := [Reader(f"s{number}") for number in range(STREAMS)]):
        report(
            f"the paint, {STREAMS} other streams open", await until_painted(http, browser, "busy")
        )
        await asyncio.sleep(HOLD_SECONDS)
        memory = (server.memory_info().rss - before) / STREAMS
        for reader in apart:
            await say(http, reader.session, 20)
    report(f"{STREAMS} streams of a session each", await delays(http, apart))

    async with reading(http, together := [Reader("shared") for _ in range(STREAMS)]):
        await say(http, "shared", WORDS)
    report(f"{STREAMS} streams of one session", await delays(http, together))
    Console(width=100).print(
        table,
        f"No stream dropped, missed or repeated a frame. An open one takes {memory / 1000:.0f} kB.",
    )


async def main() -> None:
    if not (chromium := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        sys.exit("This benchmark needs Chromium: apt-get install chromium-headless-shell")
    async with (
        serving() as (http, server),
        async_playwright() as playwright,
        await playwright.chromium.launch(executable_path=chromium, args=QUIET) as browser,
    ):
        await measure(http, server, browser)


asyncio.run(main())
