"""One server and one Chromium for all of these tests. Each tab has a profile of its own."""

import contextlib
import functools
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.agents import Holds, write_app
from tests.browser.tab import Tab
from tests.runtime.puppet import Stage
from tests.server.serving import Server
from tests.support import PATIENCE_SECONDS

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PATIENCE_MS = PATIENCE_SECONDS * 1000


# No wider than the package: Playwright keeps a loop running that async tests would trip over.
@pytest.fixture(scope="package")
def browser():
    # The shell is the same engine, and opens a tab in half the time.
    if (path := shutil.which("chromium-headless-shell") or shutil.which("chromium")) is None:
        pytest.skip("needs Chromium on the PATH: apt-get install chromium-headless-shell")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    with contextlib.closing(Server(folder, write_app(folder), "--grace", "0.2")) as server:
        server.token = None
        yield server.start()


@pytest.fixture(scope="package")
def http(server):
    """Gives a client for an agent's routes."""

    with contextlib.ExitStack() as clients:

        @functools.cache
        def client(agent):
            def address(request):
                request.url = request.url.copy_merge_params({"agent": agent})
                request.headers["Authorization"] = f"Bearer {server.token}"
                return request

            options = {"timeout": PATIENCE_SECONDS, "trust_env": False, "verify": False}
            return clients.enter_context(httpx.Client(base_url=server.url, auth=address, **options))

        yield client


@pytest.fixture(scope="package")
def tabs(browser, server, http):
    @contextlib.contextmanager
    def tabs():
        opened = []
        with contextlib.ExitStack() as contexts:

            def new_tab(**options):
                defaults = {"locale": "en-GB", "reduced_motion": "reduce"}
                context = contexts.enter_context(browser.new_context(**defaults | options))
                context.set_default_timeout(PATIENCE_MS)
                opened.append(Tab(context, server, http))
                return opened[-1]

            yield new_tab
        for tab in opened:
            tab.check()

    return tabs


@pytest.fixture
def new_tab(tabs):
    """Every tab fails its test on a script error, a console error or a request to another host."""
    with tabs() as new_tab:
        yield new_tab


@pytest.fixture
def demo(new_tab):
    return new_tab().open()


@pytest.fixture
def puppet(new_tab):
    return new_tab().open(agent="puppet")


@pytest.fixture(scope="module")
def shared_tab(tabs):
    """A new profile costs more than most tests do."""
    with tabs() as new_tab:
        yield new_tab().open(agent="skilled")


@pytest.fixture
def skilled(shared_tab):
    shared_tab.expects_failed_requests = False
    shared_tab.new_conversation()
    shared_tab.until_live()
    yield shared_tab
    shared_tab.check()


@pytest.fixture
def holds(server):
    holds = Holds(server.folder)
    yield holds
    holds.release("text", "arguments", "tool")


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)
