"""Requests to a remote agent, through the SDK. Only the agent's own process imports this."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import cache
from typing import TypeVar

import httpx
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError
from google.protobuf.json_format import MessageToDict

from perdure.actors import limits
from perdure.actors.agent import threads
from perdure.actors.agent.model import is_transient_status
from perdure.actors.secrecy import Secrets
from perdure.actors.text import describe_error, excerpt, storable
from perdure.protocols.a2a.remote_address import Address, origin_of, plain_card
from perdure.protocols.a2a.remote_state import RefusedError, RemoteError, Sighting, Status

T = TypeVar("T")

REQUEST_SECONDS = 30
LONGEST_PAUSE_SECONDS = 2
ERROR_CHARS = 2000

_BINDINGS = ["JSONRPC", "HTTP+JSON"]
_tls = cache(httpx.create_ssl_context)  # loading the certificates takes longer than a turn


class Link:
    """One for all of an agent's sessions. Its methods raise only `RemoteError`."""

    def __init__(self, address: Address, http: httpx.AsyncClient, patience: float) -> None:
        self._address = address
        self._http = http
        self._patience = patience
        self._secrets = Secrets(address.headers.items())
        self._card: types.AgentCard | None = None

    async def send(
        self, text: str, message_id: str, context_id: str, task_id: str, stop: asyncio.Event
    ) -> Sighting:
        """Once `stop` is set, no further attempt starts."""
        message = types.Message(
            message_id=message_id,
            context_id=context_id,
            task_id=task_id,
            role=types.Role.ROLE_USER,
            parts=[types.Part(text=text)],
        )
        at_once = types.SendMessageConfiguration(return_immediately=True)
        request = types.SendMessageRequest(message=message, configuration=at_once)

        async def send(client: Client) -> Sighting:
            # An agent that replies with a message does all of its work within this request.
            [reply] = [each async for each in client.send_message(request, context=_unhurried())]
            if reply.HasField("task"):
                return self._sighting(reply.task)
            said = reply.message
            return Sighting("completed", self._text(said.parts), said.context_id, "", Status())

        return await self._request(send, stop)

    async def get(self, task_id: str) -> Sighting:
        request = types.GetTaskRequest(id=task_id)
        return self._sighting(await self._request(lambda client: client.get_task(request)))

    async def cancel(self, task_id: str) -> Sighting:
        """A task that cannot be cancelled is shown as it is."""

        async def cancel(client: Client) -> types.Task:
            try:
                return await client.cancel_task(types.CancelTaskRequest(id=task_id))
            except TaskNotCancelableError:
                return await client.get_task(types.GetTaskRequest(id=task_id))

        return self._sighting(await self._request(cancel))

    async def watch(self, task_id: str, tell: Callable[[str], None], look: asyncio.Event) -> None:
        """Pass on the task's notes, and set `look` when it may have settled.

        A stream can be missing, break or skip an event, so it only makes polling prompt.
        """
        with contextlib.suppress(Exception):
            client = await self._client(streaming=True)
            request = types.SubscribeToTaskRequest(id=task_id)
            async for event in client.subscribe(request, context=_unhurried()):
                if event.HasField("task") or event.HasField("status_update"):
                    status = (event.task if event.HasField("task") else event.status_update).status
                    if _name_of(status.state) not in ("submitted", "working"):
                        look.set()
                    elif note := self._words(status.message):
                        tell(note)
        look.set()

    async def _request(
        self, make: Callable[[Client], Awaitable[T]], stop: asyncio.Event | None = None
    ) -> T:
        deadline, pause = None, 0.1
        while True:
            try:
                client = await self._client()
                if stop and stop.is_set():
                    raise asyncio.CancelledError
                return await make(client)
            except RemoteError:
                raise
            except TaskNotFoundError:
                raise RemoteError("REMOTE_LOST", "no longer knows the task.") from None
            except Exception as error:
                if self._http.is_closed:
                    # The process is ending. An error would fail a turn that the next one can end.
                    await asyncio.Event().wait()
                self._card = None  # the agent may have moved
                deadline = deadline or time.monotonic() + self._patience
                problem = self._problem(error)
                if problem.problem.reason != "REMOTE_UNREACHABLE" or time.monotonic() >= deadline:
                    raise problem from None
            await asyncio.sleep(min(pause, deadline - time.monotonic()))
            pause = min(pause * 2, LONGEST_PAUSE_SECONDS)

    def _problem(self, error: Exception) -> RemoteError:
        cause = error.__cause__ or error
        if isinstance(cause, httpx.HTTPStatusError):
            status = cause.response.status_code
            passing = is_transient_status(status)
            detail = f"HTTP {status} from {cause.request.url}"
            detail += ". Check the token in headers=" if status in (401, 403) else ""
        elif passing := isinstance(cause, httpx.TransportError):
            detail = f"{describe_error(cause)} at {cause.request.url}"
        else:
            passing, detail = isinstance(cause, OSError), describe_error(error)
        detail = excerpt(storable(self._secrets.hide(detail)), ERROR_CHARS)
        if passing:
            return RemoteError("REMOTE_UNREACHABLE", f"cannot be reached ({detail}).")
        kind = RefusedError if isinstance(error, InvalidParamsError) else RemoteError
        return kind("REMOTE_ERROR", f"did not take the request ({detail}).")

    async def _client(self, streaming: bool = False) -> Client:
        card = self._card = self._card or await self._resolve()
        config = ClientConfig(
            streaming=streaming, httpx_client=self._http, supported_protocol_bindings=_BINDINGS
        )
        return ClientFactory(config).create(card)

    async def _resolve(self) -> types.AgentCard:
        given = self._address.card
        found = plain_card(await threads.call(given) if callable(given) else given)
        if isinstance(found, dict):
            return parse_agent_card(found)
        if found.endswith(".json"):
            card = await A2ACardResolver(self._http, found, "").get_agent_card()
        else:
            card = await A2ACardResolver(self._http, found).get_agent_card()
        if self._address.headers:
            _keep_to(origin_of(found), card)
        return card

    def _sighting(self, task: types.Task) -> Sighting:
        state, said = _name_of(task.status.state), task.status.message
        text = self._words(said)
        if state == "completed":
            spoken = [each for each in task.history[-1:] if each.role == types.Role.ROLE_AGENT]
            made = self._text(*(each.parts for each in task.artifacts))
            text = made or self._text(said.parts) or self._text(*(each.parts for each in spoken))
        elif state != "input_required":
            text = excerpt(self._secrets.hide(text), ERROR_CHARS)
        status = Status(message_id=said.message_id, time=task.status.timestamp.ToMicroseconds())
        heard = frozenset(each.message_id for each in task.history)
        return Sighting(state, text, task.context_id, task.id, status, heard)

    def _words(self, message: types.Message) -> str:
        """For a person. Data that comes with a status's text says the same to programs."""
        return self._text([each for each in message.parts if each.text] or message.parts)

    def _text(self, *wholes: Iterable[types.Part]) -> str:
        text = "\n\n".join(filter(None, map(_text_of, wholes)))
        text = storable(self._secrets.hide_credentials(text))
        return excerpt(text, limits.in_force().tool_result_chars)


async def connected(address: Address, patience: float) -> AsyncIterator[Link]:
    async with httpx.AsyncClient(
        headers=address.headers,
        timeout=REQUEST_SECONDS,
        verify=_tls(),
        # Each task that is watched holds a connection, and must not starve a cancel of one.
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
    ) as http:
        yield Link(address, http, patience)


def _keep_to(origin: str, card: types.AgentCard) -> None:
    """A fetched card must not lead the token to another host."""
    named = [each.url for each in card.supported_interfaces]
    own = [each for each in card.supported_interfaces if origin_of(each.url) == origin]
    if named and not own:
        raise RemoteError(
            "REMOTE_ERROR",
            f"has a card that leads from {origin} to {storable(origin_of(named[0])):.200}, where "
            "its headers are not sent. Give that address, or the card itself.",
        )
    del card.supported_interfaces[:]
    card.supported_interfaces.extend(own)


def _unhurried() -> ClientCallContext:
    """For requests that only the agent's own timeout bounds. Connecting must still fail soon."""
    # The SDK hands this to httpx as it is, but validates only a number.
    timeout = httpx.Timeout(REQUEST_SECONDS, read=None)
    return ClientCallContext().model_copy(update={"timeout": timeout})


def _name_of(state: int) -> str:
    return str(types.TaskState.Name(state)).removeprefix("TASK_STATE_").lower()


def _text_of(parts: Iterable[types.Part]) -> str:
    """Text parts in a row are one text, since a streamed artifact has a part for each chunk."""
    lines = [""]
    for part in parts:
        if part.HasField("text"):
            lines[-1] += part.text
        elif part.HasField("data"):
            lines += [json.dumps(_whole(MessageToDict(part.data)), ensure_ascii=False), ""]
        elif part.HasField("url"):
            lines += [part.url, ""]
        elif part.media_type.startswith("text/"):
            lines += [part.raw.decode(errors="replace"), ""]
        else:
            lines += [f"[{part.filename or 'A file'} of {len(part.raw):,} bytes is left out.]", ""]
    return "\n".join(filter(None, lines))


def _whole(value: object) -> object:
    """Protobuf has only floats, and would turn 3 into 3.0."""
    if isinstance(value, dict):
        return {key: _whole(each) for key, each in sorted(value.items())}
    if isinstance(value, list):
        return list(map(_whole, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value
