"""What a person says, in Studio or at the terminal."""

import asyncio
import contextlib
import json
import logging
from typing import TYPE_CHECKING, Any, Literal

from pydantic import ValidationError

from perdure.actors.errors import UnavailableError
from perdure.eventstore.events import Data, new_id
from perdure.eventstore.threads import in_daemon_thread
from perdure.projections.messages import Part, Text

if TYPE_CHECKING:
    from perdure.protocols.studio.link import Link

logger = logging.getLogger("perdure")


class UserInput(Data):
    """One answer of a person's."""

    content: tuple[Part, ...]
    """Text and media, as `session.call` takes them. Empty only if there are `values`."""
    values: dict[str, Any] | None = None
    """What was filled in for a schema. It is not checked against it."""
    source: Literal["studio", "terminal"]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.content if part.type == "text")


async def from_studio(
    link: "Link", name: str, schema: dict[str, Any] | None, timeout: float | None
) -> UserInput | None:
    """None if Studio cannot be reached, or nobody answers in time."""
    try:
        async with asyncio.timeout(timeout):
            # One id throughout, so that asking again replaces a request that Studio still has.
            request_id = new_id()
            while True:
                answer = await link.ask(request_id, name, schema)
                if answer and (said := _parsed(*answer)):
                    return said
    except TimeoutError:
        logger.warning("Nobody answered in Studio within %g s. Answer here.", timeout)
    except UnavailableError as error:
        logger.warning("%s Answer here.", error)
    return None


def _parsed(blocks: object, values: object) -> UserInput | None:
    try:
        fields = {"content": blocks or (), "values": values or None, "source": "studio"}
        said = UserInput.model_validate(fields)
    except ValidationError:
        logger.warning("Studio sent something other than text and media, and is asked again.")
        return None
    content = tuple(part for part in said.content if part.type != "text" or part.text.strip())
    return said.model_copy(update={"content": content}) if content or said.values else None


def from_terminal(name: str, schema: dict[str, Any] | None) -> UserInput:
    """Blocks until a line says something. Raises `EOFError` at the end of the input."""
    prompt = f"{name}: " if schema is None else f"{name}, as JSON for {json.dumps(schema)}: "
    while True:
        line = input(prompt)
        if schema is None and line.strip():
            return UserInput(content=(Text(text=line),), source="terminal")
        with contextlib.suppress(ValueError):
            if isinstance(values := json.loads(line), dict):
                return UserInput(content=(), values=values, source="terminal")


async def from_terminal_in_thread(name: str, schema: dict[str, Any] | None) -> UserInput:
    """Not `to_thread`: the loop would wait for that thread, and so for a line, when it closes."""
    return await asyncio.wrap_future(in_daemon_thread(lambda: from_terminal(name, schema)))
