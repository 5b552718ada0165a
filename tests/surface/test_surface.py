"""The public API, the CLI's flags and the routes change only on purpose."""

from difflib import unified_diff
from typing import TypedDict, Unpack

import pytest
from pydantic import BaseModel, Field

from tests.surface.python import describe
from tests.surface.snapshot import FILE, REFRESH, current


def test_the_public_surface_is_as_recorded():
    recorded, now = FILE.read_text(encoding="utf-8").splitlines(), current().splitlines()

    if diff := "\n".join(unified_diff(recorded, now, FILE.name, "now", n=0, lineterm="")):
        pytest.fail(
            f"The public surface has changed:\n\n{diff}\n\n"
            "Removing or changing a line (-) breaks users' programs, and so does adding something "
            f"that is required. If the change is meant, record it with:\n\n    {REFRESH}",
            pytrace=False,
        )


class _Base:
    def inherited(self, a, /, b=object(), *rest, c: int = 1): ...  # noqa: B008


class Options(TypedDict, total=False):
    loud: bool


class Plain(_Base):
    def __init__(self, size=(1, "a"), **options: Unpack[Options]):
        self.size, self._secret = size, None

    async def __aenter__(self): ...


class Modelled(BaseModel):
    id: str
    tags: list[str] = Field(default_factory=list)


def test_a_class_is_described_by_all_that_a_caller_can_use_and_no_more():
    assert [*describe("Plain", Plain), *describe("Modelled", Modelled)] == [
        "Plain: class",
        "Plain(size=(1, 'a'), *, loud=...)",
        "Plain.__aenter__(), async",
        "Plain.inherited(a, /, b=<object>, *rest, c=1)",
        "Plain.size",
        "Modelled: class",
        "Modelled.id, required",
        "Modelled.tags = <factory>",
    ]
