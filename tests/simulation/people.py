"""Clients, who use the public API and tell the checker what they are told and shown."""

import asyncio
import contextlib

from perdure import (
    AsyncSession,
    InputError,
    PerdureError,
    StateError,
    StoreError,
    TurnFailedError,
    TurnTimeoutError,
    UnavailableError,
)
from perdure.eventstore.store import SessionKey
from perdure.projections import events as ev
from perdure.projections.family import ChildOrdered
from tests.simulation.family import streamed

PATIENCE_SECONDS = 3
UNSURE = (UnavailableError, StoreError, TimeoutError)


class Person:
    def __init__(self, history, session_id):
        self._history = history
        self._random = history.random
        self._checker = history.checker
        self._key = SessionKey("clerk", session_id)
        self._followed = {}  # by log, the last seq; the root's is first

    async def act(self, count):
        weights = {self._submit: 4, self._steer: 2, self._inject: 1, self._interrupt: 3}
        weights |= {self._cancel: 1.5, self._fork: 0.5, self._delete: 0.3}
        weights |= {self._call: 1, self._look: 1}
        pauses = [0.06, 0.3, 1, 1] if self._history.has_children else [0.01, 0.06, 0.3]
        await self._submit()
        for _ in range(count):
            await asyncio.sleep(self._random.random() * self._random.choice(pauses))
            state = self._checker.state_of(self._key)
            stuck = state.pending or state.status in ("interrupted", "failed")
            if stuck and self._random.random() < 0.75:
                action = self._settle
            else:
                [action] = self._random.choices(list(weights), list(weights.values()))
            with contextlib.suppress(InputError, StateError, *UNSURE):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await action()

    async def follow(self):
        """As the page does: from where it left off, whatever breaks."""
        cursor, key = 0, self._key
        while True:
            try:
                chat = AsyncSession(self._history.driver, key, None)
                async with contextlib.aclosing(chat.events(cursor, follow=True)) as events:
                    async for event in events:
                        log_id, cursor = event.event_id.partition(":")[0], event.cursor
                        self._checker.shown(event, after=self._followed.get(log_id, 0))
                        self._followed[log_id] = event.seq
                        if self._history.has_children and self._random.random() < 0.1:
                            break
                    else:
                        return
            except InputError:
                return  # the session was deleted
            except PerdureError:
                await asyncio.sleep(0.2)

    def lags(self):
        root = self._history.disk.by_id.get(next(iter(self._followed), None))
        return root is not None and any(
            streamed(log.records[self._followed.get(log.info.id, 0) :])
            for log in self._checker.family.tree(root)
        )

    @property
    def _chat(self):
        return AsyncSession(self._history.driver, self._key, None)

    async def _submit(self):
        if (turn := await self._say(AsyncSession.submit)) and self._random.random() < 0.3:
            with contextlib.suppress(StateError, *UNSURE):
                try:
                    outcome = await turn.wait(self._random.random())
                except TurnFailedError as failed:
                    outcome = failed.outcome
                self._checker.told(outcome)

    async def _call(self):
        text = self._checker.new_message()
        try:
            outcome = await self._chat.call(text, timeout=self._random.random() * 0.2)
        except TurnFailedError as failed:
            outcome = failed.outcome
        except TurnTimeoutError:
            self._checker.acknowledged(text)
            return
        self._checker.acknowledged(text, outcome.turn_id)
        self._checker.told(outcome)

    async def _look(self):
        if (snapshot := await self._chat.snapshot()).items:
            self._checker.saw(snapshot)

    async def _steer(self):
        await self._say(AsyncSession.steer)

    async def _inject(self):
        await self._say(AsyncSession.inject)

    async def _say(self, say):
        """One who is not sure sends it again, and so does one who double-clicks."""
        text, turn, landed = self._checker.new_message(), None, False
        for attempt in range(3):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    turn = await say(self._chat, text, request_id=text)
            except (InputError, StateError):
                if not attempt:
                    self._checker.refused(text)
                elif landed:
                    self._checker.refused_again(text)
                break
            except UNSURE:
                continue
            self._checker.acknowledged(text, turn and turn.id)
            landed = True
            if self._random.random() < 0.85:
                break
        return turn

    async def _order(self, command, kind, **fields):
        since = len(self._checker.payloads)
        if await command:
            self._checker.obeyed(since, kind, **fields)

    async def _interrupt(self):
        await self._order(self._chat.interrupt(), ev.StopRequested, intent="interrupt")

    async def _cancel(self):
        queued = [each.turn_id for each in self._checker.state_of(self._key).queue]
        cancel = self._chat.cancel(turn_id=self._random.choice([None, *queued]))
        await self._order(cancel, ev.StopRequested, intent="cancel")

    async def _settle(self):
        chat = self._chat
        if not (pending := self._checker.state_of(self._key).pending):
            await self._order(chat.resume(), ev.TurnResumed)
            return
        request = self._random.choice(pending)
        id, call = request.request_id, {"tool_call_id": request.call_id}
        if request.kind == "unknown_outcome":
            way, value = self._random.choice([("rerun", True), ("result", "seen"), ("error", "no")])
            command, kind = chat.reconcile(id, **{way: value}), ev.RecoveryApplied
            fields = {"decision": way, **call}
        elif request.kind == "confirmation":
            yes = self._random.random() < 0.8
            command, kind = chat.respond(id, yes), ev.ToolDecided
            fields, way = {"approved": yes, "by": None, **call}, "approved" if yes else "denied"
        else:
            command, kind = chat.respond(id, "an answer"), ev.InteractionResolved
            fields, way = {"request_id": id}, None
        if request.asked_by:
            kind, fields = ChildOrdered, {"request_id": id, "decision": way}
        await self._order(command, kind, **fields)

    async def _fork(self):
        self._key = (await self._chat.fork(f"{self._key.id}+"))._key

    async def _delete(self):
        await self._chat.delete()
