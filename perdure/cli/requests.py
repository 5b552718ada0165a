"""What the chat says about an open request, and what a line of input does to it."""

import json
from collections.abc import Collection
from typing import Any

from perdure.actors.arguments import json_rule, parse_arguments
from perdure.actors.errors import InputError, StateError
from perdure.approvals import Approve, Deny
from perdure.cli.keyboard import Keyboard
from perdure.cli.text import clean
from perdure.cli.transcript import Transcript
from perdure.projections.events import Pending
from perdure.projections.permissions import Rule
from perdure.session import AsyncSession

RECONCILE_REASON = "Decided in perdure chat."

CHOICES = (
    ("/result TEXT", "it did run, and this was its result"),
    ("/failed TEXT", "it failed, and the model is told this"),
    ("/rerun", "run it again"),
)
VERDICTS = (
    ("/approve", "let it run"),
    ("/always", "let it run, and always allow this tool in this conversation"),
    ("/edit", "change its arguments, then send them as /approve JSON"),
    ("/deny REASON", "do not run it; the model is told the reason, if you give one"),
)
HINTS = {
    "external_execution": "Type your answer, or /cancel",
    "question": "Type your answer, or /cancel",
    "confirmation": "Type /approve, /always, /edit or /deny",
    "unknown_outcome": "Type /result, /failed or /rerun",
}


class Requests:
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
        self._external_tools = external_tools

    def put(self, pending: Pending, others: int) -> None:
        transcript = self._transcript
        self._keyboard.forget_typeahead()
        transcript.ask(pending, self._question(pending))
        title = f"Decide ({others:,} more to follow):" if others else "Decide:"
        if pending.kind == "unknown_outcome":
            transcript.menu("Only you can find out what happened. Say which it is:", CHOICES)
        elif pending.kind == "confirmation":
            transcript.menu(title, VERDICTS)

    async def settle(self, line: str, pending: Pending) -> None:
        if pending.kind == "unknown_outcome":
            await self._reconcile(line, pending)
        elif pending.kind == "confirmation":
            await self._judge(line, pending)
        else:
            if pending.kind == "question":  # otherwise the answer shows as the call's result
                self._transcript.echo(line)
            await self._session.respond(pending.request_id, line)

    def _question(self, pending: Pending) -> str:
        question = pending.call.input.get("question")
        if pending.kind != "external_execution" or pending.call.name not in self._external_tools:
            return pending.reason
        if isinstance(question, str) and question.strip():
            return question
        return "What is the result of this call?"

    async def _judge(self, line: str, pending: Pending) -> None:
        verdict: Approve | Deny
        match line.strip().split(maxsplit=1):
            case ["/approve"]:
                verdict = Approve()
            case ["/approve", text]:
                if (arguments := parse_arguments(text)) is None:
                    self._keyboard.offer(line)
                    raise InputError(f"That was not sent: the arguments must be {json_rule()}.")
                verdict = Approve(arguments)
            case ["/always"]:
                verdict = Approve(rules=[Rule.allow(pending.call.name)])
            case ["/edit"] if self._keyboard.is_editor:
                self._keyboard.offer(f"/approve {_editable(pending.call.input)}")
                return
            case ["/edit"]:
                raise StateError("There is no prompt to edit in. Send /approve JSON.")
            case ["/deny", *reason]:
                verdict = Deny("".join(reason) or None)
            case _:
                raise StateError(
                    f"That was not sent: {pending.call.name} waits for approval. "
                    "Type /approve, /always, /edit or /deny REASON, or /cancel the turn."
                )
        self._transcript.echo(line)
        await self._session.respond(pending.request_id, verdict)

    async def _reconcile(self, line: str, pending: Pending) -> None:
        decision: dict[str, Any]
        match line.strip().split(maxsplit=1):
            case ["/result", result]:
                decision = {"result": result}
            case ["/failed", *error]:
                decision = {"error": "".join(error) or "It failed."}
            case ["/rerun"]:
                decision = {"rerun": True}
            case _:
                raise StateError(
                    f"That was not sent: the outcome of {pending.call.name} is unknown. "
                    "Settle it with /result TEXT, /failed TEXT or /rerun, or /cancel the turn."
                )
        self._transcript.echo(line)
        await self._session.reconcile(pending.request_id, reason=RECONCILE_REASON, **decision)


def _editable(arguments: dict[str, Any]) -> str:
    """Escapes keep control characters off the terminal, and the value exact."""
    text = json.dumps(arguments, ensure_ascii=False)
    return text if clean(text) == text else json.dumps(arguments)
