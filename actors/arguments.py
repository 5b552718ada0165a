"""A call's arguments, in the form that every store and every replay gives back."""

from typing import Any

from pydantic_core import from_json, to_json

from perdure.actors import limits


def json_rule() -> str:
    return f"one JSON object, nested at most {limits.in_force().json_depth} deep"


def parse_arguments(raw: str) -> dict[str, Any] | None:
    """None unless it is one JSON object, nested within the limit."""
    try:
        arguments = from_json(raw.strip() or "{}", allow_inf_nan=False)
    except ValueError:
        return None
    if not (isinstance(arguments, dict) and is_within(arguments)):
        return None
    # Through JSON once more, so that the tool gets what replay gives: 1e999 has no stored form.
    return dict(from_json(to_json(arguments, inf_nan_mode="null")))


def is_within(value: object) -> bool:
    return _fits(value, limits.in_force().json_depth)


def _fits(value: object, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    children = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_fits(child, depth - 1) for child in children)
