"""Answers to a call that needs approval. True and False serve where there is no more to say."""

from dataclasses import dataclass
from typing import Any

from perdure.actors import limits
from perdure.actors.agent.reasoning import parse_arguments
from perdure.actors.errors import InputError
from perdure.actors.session.commands import Verdict
from perdure.checks import checked_result, checked_text


@dataclass(frozen=True)
class Approve:
    """Let the call run, with `arguments` in place of the model's if they are given."""

    arguments: dict[str, Any] | None = None
    reason: str | None = None


@dataclass(frozen=True)
class Deny:
    """The call does not run, and the model is told `reason`."""

    reason: str | None = None


def checked_verdict(answer: Approve | Deny) -> Verdict:
    reason = None if answer.reason is None else checked_text(answer.reason, "reason")
    if isinstance(answer, Deny) or answer.arguments is None:
        return Verdict(isinstance(answer, Approve), reason)
    text = checked_result(answer.arguments, "arguments")
    if not isinstance(answer.arguments, dict) or (arguments := parse_arguments(text)) is None:
        raise InputError(
            f"The arguments must be one JSON object, nested at most {limits.ARGUMENT_DEPTH} deep."
        )
    return Verdict(True, reason, arguments)
