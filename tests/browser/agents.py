"""The agents behind the page. Each can be held at an exact point, so that no test races them."""

import asyncio
from pathlib import Path

from perdure import Agent, Usage
from perdure.models import DemoModel
from perdure.models.demo import PROGRESS_SECONDS
from tests.runtime.puppet import POLL_SECONDS

HELD_TEXT = "I will look up two"
HELD_ARGUMENTS = '{"topic": "sess'


class Holds:
    """Points at which the demo model waits: "text", "arguments" and "tool"."""

    def __init__(self, folder):
        self._folder = Path(folder)

    def hold(self, *points):
        for point in points:
            (self._folder / f"{point}.hold").touch()

    def release(self, *points):
        for point in points:
            (self._folder / f"{point}.hold").unlink(missing_ok=True)

    async def reach(self, point):
        while (self._folder / f"{point}.hold").exists():
            await asyncio.sleep(POLL_SECONDS)


class HeldDemo(DemoModel):
    def __init__(self, holds):
        super().__init__(speed=100)
        self._holds = holds

    async def stream(self, request):
        text = arguments = ""
        async for piece in super().stream(request):
            yield piece
            if isinstance(piece, str):
                if (text := text + piece) == HELD_TEXT:
                    await self._holds.reach("text")
            elif isinstance(piece, Usage):
                continue
            elif (arguments := arguments + piece.arguments) == HELD_ARGUMENTS:
                await self._holds.reach("arguments")

    async def _pause(self, seconds):
        if seconds == PROGRESS_SECONDS:  # so a tool is held after its first note
            await self._holds.reach("tool")
        await super()._pause(seconds)


def held_demo(folder):
    return Agent("demo", model=HeldDemo(Holds(folder)))


def write_app(folder):
    app = Path(folder) / "browser_app.py"
    app.write_text(
        "from tests.browser.agents import held_demo\n"
        "from tests.runtime import puppet\n"
        "from tests.server import skilled, team\n"
        f"demo = held_demo({str(folder)!r})\n"
        "scripted = puppet.PUPPET\n"
        "able = skilled.SKILLED\n"
        "desk, room, fan = team.desk(demo), team.room(demo), team.fan(demo)\n"
    )
    return app
