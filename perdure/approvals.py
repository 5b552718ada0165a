"""Answers to a call that needs approval. True and False serve where there is no more to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perdure.actors.arguments import json_rule, parse_arguments
from perdure.actors.errors import InputError
from perdure.actors.session.commands import Verdict
from perdure.checks import checked_result, checked_text
from perdure.projections.permissions import Rule

RULE_CHARS = 10_000


@dataclass(frozen=True)
class Approve:
    """Let the call run, with `arguments` in place of the model's if they are given."""

    arguments: dict[str, Any] | None = None
    reason: str | None = None
    rules: Sequence[Rule] = ()
    """These hold for the rest of the session, such as `Rule.allow("search")`."""


@dataclass(frozen=True)
class Deny:
    """The call does not run, and the model is told `reason`."""

    reason: str | None = None
    rules: Sequence[Rule] = ()


def checked_answer(answer: object) -> tuple[str | None, Verdict | None]:
    """What it says to a question, and to an approval."""
    if isinstance(answer, Approve | Deny):
        return None, _checked_verdict(answer)
    text = checked_text(checked_result(answer, "answer"), "answer")
    return text, Verdict(answer) if isinstance(answer, bool) else None


def _checked_verdict(answer: Approve | Deny) -> Verdict:
    reason = None if answer.reason is None else checked_text(answer.reason, "reason")
    rules = _checked_rules(answer.rules)
    if isinstance(answer, Deny) or answer.arguments is None:
        return Verdict(isinstance(answer, Approve), reason, None, rules)
    text = checked_result(answer.arguments, "arguments")
    if not isinstance(answer.arguments, dict) or (arguments := parse_arguments(text)) is None:
        raise InputError(f"The arguments must be {json_rule()}.")
    return Verdict(True, reason, arguments, rules)


def _checked_rules(rules: object) -> tuple[Rule, ...]:
    if not (isinstance(rules, list | tuple) and all(type(each) is Rule for each in rules)):
        raise InputError("The rules must be a list, such as [Rule.allow('search')].")
    try:
        fits = all(len(each.model_dump_json()) <= RULE_CHARS for each in rules)
    except ValueError:
        fits = False
    if not fits:
        raise InputError(f"A rule must be valid text of at most {RULE_CHARS:,} characters.")
    return tuple(rules)
