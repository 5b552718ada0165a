"""The page as its reader uses it, with a record of all that it should never do."""

import re
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.sync_api import expect

from tests.server.client import Chat
from tests.support import wait_until

# Chromium logs these for every refused or cut-off request, which several tests cause.
NETWORK_NOISE = "Failed to load resource"


class Tab:
    def __init__(self, context, server, http):
        self.page = context.new_page()
        self.requests = []
        self.faults = []
        self.expects_failed_requests = False
        self._server = server
        self._http = http
        context.on("request", lambda request: self.requests.append(request))
        self.page.on("pageerror", lambda error: self.faults.append(error.stack))
        self.page.on("console", self._note_console)
        self.page.on("dialog", lambda dialog: self.faults.append(f"{dialog.type} was called"))

        self.box = self.page.locator("#message")
        self.items = self.page.locator("#live .item")
        self.said = self.page.locator("#live .bubble .text")
        self.replies = self.page.locator("#live .markdown")
        self.tools = self.page.locator("#live .tool")
        self.forms = self.page.locator(".request")
        self.waiting = self.page.locator(".waiting .text")
        self.turn = self.page.locator("#turn-state")
        self.connection = self.page.locator("#connection")

    def __call__(self, selector):
        return self.page.locator(selector)

    def visit(self, path="", **fragment):
        if token := self._server.token:
            fragment["token"] = token
        self.page.goto(self._server.url + path + (f"#{urlencode(fragment)}" if fragment else ""))

    def open(self, path="", **fragment):
        self.visit(path, **fragment)
        self.until_live()
        return self

    def refresh(self):
        self.page.reload()
        self.until_live()

    def until_live(self):
        expect(self.connection).to_have_attribute("data-state", "live")

    @property
    def address(self):
        # From the page itself: `page.url` can lag behind a change of the fragment.
        fragment = self.page.evaluate("location.hash")[1:]
        return {name: value for name, [value] in parse_qs(fragment).items()}

    @property
    def api(self):
        """The selected conversation, as another client sees it."""
        return Chat(self._http(self.address["agent"]), self.address["session"])

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def send(self, text, mode=None):
        if mode:
            self.page.get_by_role("radio", name=mode).check()
        self.box.fill(text)
        self.box.press("Enter")
        expect(self.box).to_have_value("")

    def until_turns(self, count):
        """Until so many turns have ended."""
        expect(self("#live .ending")).to_have_count(count)

    def new_conversation(self):
        self("#new").click()
        expect(self("#welcome")).to_be_visible()

    def link(self, session):
        return self(f'#sessions a[href$="session={session}"]')

    def switch_to(self, session):
        self.link(session).click()
        expect(self.link(session)).to_have_attribute("aria-current", "page")
        self.until_live()

    def snapshots_fetched(self):
        paths = [urlsplit(each.url).path for each in self.requests if each.method == "GET"]
        return sum(bool(re.search(r"/api/sessions/[^/]+$", path)) for path in paths)

    def commands(self):
        paths = [urlsplit(each.url).path for each in self.requests if each.method == "POST"]
        return [path for path in paths if "/api/sessions/" in path]

    def until(self, condition):
        """For conditions in the test's process, which only sees the browser while it calls it."""
        wait_until(lambda: (self.page.evaluate("0"), condition())[1])

    def next_frames(self):
        """Lets the page draw, and so scroll if it is going to."""
        self.page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )

    def check(self):
        self.faults += [
            f"asked another host for {each.url}"
            for each in self.requests
            if not each.url.removeprefix("blob:").startswith(self._server.url)
        ]
        assert self.faults == []

    def _note_console(self, message):
        excused = self.expects_failed_requests and message.text.startswith(NETWORK_NOISE)
        if message.type == "error" and not excused:
            self.faults.append(f"{message.text} at {message.location['url']}")
