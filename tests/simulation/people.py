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
    UnavailableError,
)
from perdure.eventstore.store import SessionKey

PATIENCE_SECONDS = 3
UNSURE = (UnavailableError, StoreError, TimeoutError)


class Person:
    def __init__(self, history, session_id):
        self._history = history
        self._random = history.random
        self._checker = history.checker
        self._key = SessionKey("clerk", session_id)

    async def act(self, count):
        weights = {self._submit: 4, self._steer: 2, self._inject: 1, self._interrupt: 3}
        weights |= {self._cancel: 1.5, self._fork: 0.5, self._delete: 0.3}
        await self._submit()
        for _ in range(count):
            await asyncio.sleep(self._random.random() * self._random.choice([0.01, 0.06, 0.3]))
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
        cursor, seq = 0, 0
        while True:
            try:
                async for event in self._chat.events(cursor, follow=True):
                    self._checker.shown(event, after=seq)
                    cursor, seq = event.event_id, event.seq
                return
            except InputError:
                return  # the session was deleted
            except PerdureError:
                await asyncio.sleep(0.2)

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

    async def _steer(self):
        await self._say(AsyncSession.steer)

    async def _inject(self):
        await self._say(AsyncSession.inject)

    async def _say(self, say):
        """One who is not sure sends it again, and so does one who double-clicks."""
        text, turn = self._checker.new_message(), None
        for attempt in range(3):
            try:
                async with asyncio.timeout(PATIENCE_SECONDS):
                    turn = await say(self._chat, text, request_id=text)
            except (InputError, StateError):
                if not attempt:
                    self._checker.refused(text)
                break
            except UNSURE:
                continue
            self._checker.acknowledged(text, turn and turn.id)
            if self._random.random() < 0.85:
                break
        return turn

    async def _interrupt(self):
        await self._chat.interrupt()

    async def _cancel(self):
        queued = [each.turn_id for each in self._checker.state_of(self._key).queue]
        await self._chat.cancel(turn_id=self._random.choice([None, *queued]))

    async def _settle(self):
        if not (pending := self._checker.state_of(self._key).pending):
            await self._chat.resume()
            return
        request = self._random.choice(pending)
        if request.kind == "unknown_outcome":
            verdict = self._random.choice([{"rerun": True}, {"result": "seen"}, {"error": "no"}])
            await self._chat.reconcile(request.request_id, **verdict)
        elif request.kind == "confirmation":
            await self._chat.respond(request.request_id, self._random.random() < 0.8)
        else:
            await self._chat.respond(request.request_id, "an answer")

    async def _fork(self):
        self._key = (await self._chat.fork(f"{self._key.id}+"))._key

    async def _delete(self):
        await self._chat.delete()
