"""Keeping each child told of what its parent wants, and listening for where it stands."""

import asyncio
from collections.abc import Callable
from typing import Protocol
from weakref import WeakMethod

from perdure.actors.effects import ChildStands, Report
from perdure.actors.errors import InputError, StateError
from perdure.actors.session import children
from perdure.actors.session import commands as cmd
from perdure.eventstore.errors import DamagedLogError, PerdureError
from perdure.eventstore.store import LogInfo, SessionKey
from perdure.projections.events import Trace
from perdure.projections.family import Parent, order_id
from perdure.projections.messages import Text
from perdure.projections.spans import span_id_of, trace_id_of
from perdure.projections.state import Call, Child, SessionState, Turn
from perdure.projections.turns import Outcome

RETRY_SECONDS = 1


class SessionRouter(Protocol):
    """The way from one session to another, wherever that is."""

    async def serve(self, key: SessionKey, order: cmd.ChildOrder) -> Outcome | None: ...


class ChildOrders:
    def __init__(
        self,
        log: LogInfo,
        router: SessionRouter,
        heard: Callable[[asyncio.Future[list[Report]]], None],
    ) -> None:
        self._log = log
        self._router = router
        self._heard = WeakMethod(heard)
        self._standing: dict[int, tuple[Child, asyncio.Task[list[Report]]]] = {}

    def place(self, state: SessionState) -> None:
        """Call this only with a committed state."""
        earlier, self._standing = self._standing, {}
        for call in state.turn.calls if state.turn else ():
            if child := call.child:
                was, task = earlier.get(child.seq, (None, None))
                if task and was == child:  # if it is done, its report is yet to change the child
                    del earlier[child.seq]
                else:
                    task = asyncio.create_task(self._run(state, call, child))
                    if heard := self._heard():
                        task.add_done_callback(heard)
                self._standing[child.seq] = (child, task)
        for _, task in earlier.values():
            task.cancel()

    async def _run(self, state: SessionState, call: Call, child: Child) -> list[Report]:
        assert call.delegate is not None
        key = SessionKey(call.delegate.agent, child.session_id)
        order = self._order(state, call, child)
        while True:
            try:
                outcome = await self._router.serve(key, order)
            except (InputError, StateError, DamagedLogError) as error:
                outcome = Outcome(turn_id="", status="failed", reason="REFUSED", error=str(error))
            except PerdureError:
                await asyncio.sleep(RETRY_SECONDS)
                continue
            return [Report(child.seq, ChildStands(child.latest, outcome))]

    def _order(self, state: SessionState, call: Call, child: Child) -> cmd.ChildOrder:
        assert state.turn is not None
        assert call.delegate is not None
        log, brief = self._log, children.Brief.model_validate(call.use.input)
        parent = Parent(
            agent=log.key.agent, session_id=log.key.id, log_id=log.id, depth=state.depth + 1
        )

        def request(id: str, command: cmd.Command, about: str | None = None) -> cmd.Request:
            return cmd.Request(id, command, state.user, parent, about)

        first = order_id(log.id, child.seq)
        requests = [
            request(f"{first}:{number}", cmd.Say("inject", (Text(text=text),)))
            for number, text in enumerate(brief.observed)
        ]
        if brief.message is not None:
            trace = _trace_under(log.id, state.turn, child.seq)
            schema, content = call.delegate.output_schema, (Text(text=brief.message),)
            if brief.answers_turn and not call.delegate.continuable:  # which a model calls
                schema = state.turn.output_schema
            requests.append(request(first, cmd.Say("submit", content, (), schema, trace)))
        orders = [
            request(order_id(log.id, at), children.command_of(order), first)
            for at, order in child.orders
        ]
        known = cmd.standing(child.status, [each for _, each in child.requests], child.awaits_tool)
        handle = None if call.delegate.member else children.named_handle(call)
        return cmd.ChildOrder(
            parent,
            tuple(requests),
            tuple(orders),
            None if child.status == "running" else known,
            children.no_such_child(handle) if handle else None,
        )


def _trace_under(log_id: str, turn: Turn, seq: int) -> Trace:
    caller = turn.trace
    ids = f"{trace_id_of(log_id, turn.id, caller):032x}-{span_id_of(log_id, seq):016x}"
    if caller is None:
        return Trace(parent=f"00-{ids}-01", inner=True)
    return caller.model_copy(update={"parent": f"00-{ids}-{caller.parent[-2:]}"})
