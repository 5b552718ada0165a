"""The chat: follow the session until it rests, say what it needs, and act on the next line.

It keeps no state that the log lacks, so starting after a crash is the same path as any turn.
"""

import asyncio
import signal
import time
from collections.abc import Collection
from contextlib import aclosing
from typing import Any

from perdure.actors.errors import InputError, StateError
from perdure.cli.activity import drawing, running
from perdure.cli.keyboard import Keyboard
from perdure.cli.layout import counted, spaced
from perdure.cli.requests import CHOICES, HINTS, VERDICTS, Requests
from perdure.cli.transcript import Transcript
from perdure.eventstore.errors import PerdureError
from perdure.projections import events as ev
from perdure.projections.cursors import Cursor
from perdure.projections.snapshot import Snapshot
from perdure.session import AsyncSession

HISTORY_ITEMS = 50
DOUBLE_PRESS_SECONDS = 2  # a second Ctrl-C this soon is impatience, not a wish to leave
STRAY_POLL_SECONDS = 0.2

_TURN_STOPS = {each.type for each in ev.PAYLOADS if issubclass(each, ev.TurnStopped)}

_HELP = (
    ("/resume", "continue an interrupted or failed turn"),
    ("/cancel", "end the open turn for good"),
    ("/exit", "leave, as Ctrl-D does"),
    ("Ctrl-C", "interrupt the turn, or clear the line"),
    ("Alt-Enter", "start a new line in a message"),
)


class Chat:
    def __init__(
        self,
        session: AsyncSession,
        transcript: Transcript,
        keyboard: Keyboard,
        external_tools: Collection[str],
    ) -> None:
        self._session = session
        self._transcript = transcript
        self._keyboard = keyboard
        self._requests = Requests(session, transcript, keyboard, external_tools)
        self._at_prompt = False
        self._stop_wanted = asyncio.Event()
        self._stop_wanted_at = 0.0
        self._announced: object = None

    async def run(self) -> signal.Signals | None:
        """Returns SIGINT if Ctrl-C cut a script's input short."""
        await self._show_history()
        state = await self._follow()
        while True:
            self._announce(state)
            if self._stop_wanted.is_set() and not self._keyboard.is_person:
                return signal.SIGINT
            line = await self._read(state)
            if line is None or line.strip() == "/exit":
                break
            if line.strip():
                await self._submit(line, state)
            asked, state = state.pending[:1], await self._follow()
            if asked != state.pending[:1] and asked and asked[0].kind != "unknown_outcome":
                # It expired or was settled elsewhere. A reply to it must not go to the next one.
                self._keyboard.offer("")
        if not self._keyboard.is_person and (errors := list(self._transcript.failures.values())):
            raise PerdureError(f"{counted(len(errors), 'turn')} failed: {errors[-1]}")
        return None

    def take_ctrl_c(self) -> bool:
        """Interrupt the turn. False if Ctrl-C should end the chat instead."""
        if self._at_prompt:
            return self._keyboard.is_person
        if not self._stop_wanted.is_set():
            self._stop_wanted.set()
            self._stop_wanted_at = time.monotonic()
        return not self._slow_to_stop()

    # Output

    async def _show_history(self) -> None:
        transcript = self._transcript
        page = await self._session.snapshot(limit=HISTORY_ITEMS)
        start = await self._last_message_seq(page)
        if page.earlier:
            more = f"Only the last {HISTORY_ITEMS} items follow. 'perdure show' has the rest."
            transcript.add(spaced(transcript.layout.note(more)))
        past = [item for item in page.items if item.seq < start]
        # The last turn may reach back before `start`; its ending comes with its events.
        current = {item.turn_id for item in page.items if item.seq >= start}
        turns = [turn for turn in page.turns if turn.turn_id not in current]
        transcript.add(transcript.layout.page(past, turns, {}))
        said = [item for item in page.items if item.role == "user" and item.input_kind != "hint"]
        self._keyboard.remember(item.text for item in said if item.text)

        transcript.seq, transcript.first_seq = start - 1, page.earlier or 0
        transcript.holding = True
        async with aclosing(self._session.events(transcript.seq, depth=0)) as events:
            async for event in events:
                if event.seq > _head(page):
                    break
                transcript.apply(event)
        transcript.failures.clear()  # they are not this run's

    async def _last_message_seq(self, page: Snapshot) -> int:
        """No item stays open across a user's message, so the fold can begin at the last one."""
        while not (seqs := [item.seq for item in page.items if item.role == "user"]):
            if page.earlier is None:
                return 1
            page = await self._session.snapshot(before=page.earlier)
        return seqs[-1]

    async def _follow(self) -> Snapshot:
        """Show events until the session has come to rest, and return how it stands then."""
        async with running(self._interrupt_when_wanted()):
            return await drawing(self._transcript, self._events_until_rest(), self._label)

    async def _events_until_rest(self) -> Snapshot:
        transcript = self._transcript
        while True:
            state = await self._session.snapshot(limit=1)
            head, resting = _head(state), state.status != "running"
            if head < transcript.seq:
                raise StateError("The session was deleted.")
            if resting and head == transcript.seq:
                return state
            async with aclosing(
                self._session.events(transcript.seq, follow=True, depth=0)
            ) as events:
                async for event in events:
                    transcript.apply(event)
                    # Another chunk shows that whoever writes the reply is alive.
                    transcript.holding &= event.type != ev.ModelChunk.type
                    if event.seq >= head and (resting or event.type in _TURN_STOPS):
                        break

    async def _interrupt_when_wanted(self) -> None:
        await self._stop_wanted.wait()
        await self._session.interrupt()

    def _slow_to_stop(self) -> bool:
        return time.monotonic() - self._stop_wanted_at > DOUBLE_PRESS_SECONDS

    def _label(self) -> str:
        if not self._stop_wanted.is_set():
            seconds = self._transcript.seconds_to_retry
            return (f"Trying again in {seconds:,} s. " if seconds else "") + "Ctrl-C interrupts"
        return "Stopping. Ctrl-C now leaves the chat" if self._slow_to_stop() else "Stopping"

    def _announce(self, state: Snapshot) -> None:
        """Say what the session waits for, once."""
        transcript = self._transcript
        transcript.draw()
        pending = state.pending[0] if state.pending else None
        queued = sum(turn.status == "queued" for turn in state.turns)
        latest = [turn for turn in state.turns if turn.status != "queued"][-1:]
        if (situation := (pending or latest, queued)) == self._announced:
            return
        self._announced = situation
        if pending:
            self._requests.put(pending, len(state.pending) - 1)
        elif state.status == "interrupted":
            self._note("Interrupted. /resume continues the turn; /cancel or a new message ends it.")
        elif state.status == "failed":
            self._note("/resume tries it again; a new message moves on.")
        if queued:
            self._note(f"Queued behind this turn: {counted(queued, 'message')}.")
        transcript.draw()

    def _note(self, text: str) -> None:
        self._transcript.add(spaced(self._transcript.layout.note(text)))

    # Input

    async def _read(self, state: Snapshot) -> str | None:
        """The next line, or None at the end. It is empty if there is something to show first."""
        self._at_prompt = True
        try:
            async with (
                running(self._keyboard.read(_hint(state))) as line,
                running(self._next_event()) as event,
                running(self._next_stray_line()) as stray,
            ):
                rivals: list[asyncio.Future[Any]] = [line, event, stray]
                await asyncio.wait(rivals, return_when=asyncio.FIRST_COMPLETED)
            if not event.cancelled():
                event.result()  # it may say that the runtime is gone
            # Only now, because a line may arrive while its rivals are being ended.
            return "" if line.cancelled() else line.result()
        finally:
            self._at_prompt = False
            self._stop_wanted.clear()

    async def _next_event(self) -> None:
        """A tool that could not be stopped may report late, and other clients may write."""
        async with aclosing(
            self._session.events(self._transcript.seq, follow=True, depth=0)
        ) as events:
            await anext(events, None)

    async def _next_stray_line(self) -> None:
        while not self._transcript.stray:
            await asyncio.sleep(STRAY_POLL_SECONDS)

    async def _submit(self, line: str, state: Snapshot) -> None:
        try:
            await drawing(self._transcript, self._obey(line, state), self._label)
        except (InputError, StateError) as error:
            if not self._keyboard.is_person:
                raise  # a script's later lines count on this one
            self._transcript.add(spaced(self._transcript.layout.problem(str(error))))

    async def _obey(self, line: str, state: Snapshot) -> None:
        session = self._session
        pending = state.pending[0] if state.pending else None
        match line.split(maxsplit=1):
            case ["/help"]:
                self._transcript.echo(line)
                self._transcript.menu("Any text but these commands goes to the agent.", _HELP)
                self._transcript.menu("For a tool call that needs approval:", VERDICTS)
                self._transcript.menu("For a tool call whose outcome is unknown:", CHOICES)
            case ["/resume"]:
                self._transcript.echo(line)
                if pending:
                    raise StateError(f"The turn cannot go on yet. {_hint(state)}.")
                await session.resume()
            case ["/cancel"]:
                self._transcript.echo(line)
                if not await session.cancel():
                    raise StateError("No turn is open, so there is nothing to cancel.")
            case _ if pending:
                await self._requests.settle(line, pending)
            case ["/result" | "/failed", *_] | ["/rerun"]:
                raise StateError("No tool call has an unknown outcome, so there is none to settle.")
            case ["/approve" | "/deny", *_] | ["/always" | "/edit"]:
                raise StateError("No tool call waits for approval.")
            case _:
                # First the message, so that the turn is not ended for one that is refused.
                await session.submit(line)
                if state.status == "interrupted":
                    await session.cancel()


def _hint(state: Snapshot) -> str:
    return HINTS[state.pending[0].kind] if state.pending else "Type a message, or /help"


def _head(snapshot: Snapshot) -> int:
    cursor = Cursor.parse(snapshot.cursor)
    assert cursor is not None
    return cursor.seq
