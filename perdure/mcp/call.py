"""One tool call: its requests, its questions, and what a failure says about whether it ran."""

import asyncio
from collections.abc import Callable
from typing import Any

import mcp_types as types
from mcp import Client, ConnectionClosedError, MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from perdure.actors.agent.context import ToolContext
from perdure.actors.agent.tools import OutcomeUnknown
from perdure.actors.text import describe_error
from perdure.mcp import remote
from perdure.mcp.callers import Caller, sender
from perdure.mcp.errors import MCPToolError, MCPUnavailableError
from perdure.mcp.link import Link, explain
from perdure.mcp.logs import screen_logging
from perdure.mcp.questions import Elicitation, ask_function, ask_person
from perdure.mcp.results import Piece, convert
from perdure.mcp.settings import Settings

ROUNDS = 100
POLL_SECONDS = 0.25  # for a server that wants the request again and has no question

Reply = types.CallToolResult | types.InputRequiredResult

_REFUSED = (
    "The server asked a question that could have been for another call, so nobody was asked. "
    "The next call to this tool gets a connection of its own."
)


class _Undelivered(Exception):
    """The request certainly did not reach the tool."""


class Call:
    def __init__(
        self,
        settings: Settings,
        link_for: Callable[[Caller], Link],
        tool: str,
        arguments: dict[str, Any],
        context: ToolContext,
    ) -> None:
        self._settings = settings
        self._link_for = link_for
        self._arguments = arguments
        self._context = context
        self._caller = Caller(context.session_id, tool, self._answer)
        self._continuation: dict[str, Any] = {}
        self._mishaps: list[str] = []

    async def run(self) -> str | list[Piece]:
        for _ in range(ROUNDS):
            reply = await self._deliver()
            if isinstance(reply, types.CallToolResult):
                reply.content += [types.TextContent(text=each) for each in self._notes()]
                return convert(reply, self._settings.secrets)
            answers = {}
            for key, request in (reply.input_requests or {}).items():
                if not (isinstance(request, types.ElicitRequest) and self._settings.elicit):
                    raise self._error(f"needs {request.method}, which this client does not offer.")
                answers[key] = await self._answer(request.params)
            if not answers:
                await asyncio.sleep(POLL_SECONDS)
            self._continuation = {
                "input_responses": answers or None,
                "request_state": reply.request_state,
            }
        raise OutcomeUnknown(f"{self._settings.title} had no result after {ROUNDS} requests.")

    async def _deliver(self) -> Reply:
        """A connection can turn out dead only on use, so an undelivered request gets a new one."""
        for _ in range(2):
            try:
                return await self._exchange(self._link_for(self._caller))
            except _Undelivered as error:
                reason = self._say(f"is not available ({error}).")
            except MCPUnavailableError as error:
                reason = str(error)
                break
        fate = "was begun, but its answers were not" if self._continuation else "was not"
        raise MCPUnavailableError(f"The call {fate} sent. {reason}")

    async def _exchange(self, link: Link) -> Reply:
        caller, delivery = self._caller, remote.Delivery()
        with link.callers.holding(caller):
            client = await link.client()
            if link.is_over:
                raise _Undelivered("the connection closed")
            caller.unanswered = True
            try:
                reply = await asyncio.create_task(self._request(client, delivery))
            except asyncio.CancelledError:
                link.listing.expire()  # so the next step finds out whether the server hangs
                raise
            except Exception as error:
                failure = self._failure(error, delivery, link, client)
            else:
                caller.unanswered = False
                return reply
            caller.unanswered = isinstance(failure, OutcomeUnknown)
        # Out here, it has no link to the SDK's error, which may hold a secret.
        raise failure

    async def _request(self, client: Client, delivery: remote.Delivery) -> Reply:
        screen_logging(self._settings.secrets)
        sender.set(self._caller)
        remote.delivery.set(delivery)
        reply: Reply = await client.session.call_tool(
            self._caller.tool,
            self._arguments,
            progress_callback=self._progress,
            allow_input_required=True,
            **self._continuation,
        )
        return reply

    def _failure(
        self, error: Exception, delivery: remote.Delivery, link: Link, client: Client
    ) -> Exception:
        link.listing.expire()  # the tool may be gone or changed
        status = delivery.status or 0
        # A restarted server has forgotten the session. It should say 404, but many say 400.
        forgotten = status in (400, 404) and client.protocol_version not in MODERN_PROTOCOL_VERSIONS
        if delivery.unsent or forgotten:
            link.retire()
            return _Undelivered(delivery.trouble)
        if 300 <= status < 500 and status != 408:
            kind = MCPUnavailableError if status == 429 else MCPToolError
            return kind(self._say(f"refused the call with {delivery.trouble} ({explain(error)})."))
        if delivery.trouble or not _is_from_the_server(error):
            return OutcomeUnknown(
                self._say(
                    f"was sent the call, but gave no result ({delivery.trouble or explain(error)})."
                )
            )
        assert isinstance(error, MCPError)
        return self._error(
            " ".join(["answered:", error.message, *_addresses(error), *self._notes()])
        )

    async def _progress(self, progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:.12g}" if total is None else f"{progress:.12g}/{total:.12g}"
        note = f"{message} ({count})" if message else count
        self._context.progress(self._settings.secrets.hide_credentials(note))

    async def _answer(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        settings, hide = self._settings, self._settings.secrets.hide_credentials
        if isinstance(params, types.ElicitRequestURLParams):
            asked = Elicitation(settings.name, hide(params.message), url=hide(params.url))
        else:
            asked = Elicitation(settings.name, hide(params.message), params.requested_schema)
        try:
            if callable(settings.elicit):
                answer = await ask_function(settings.elicit, asked, self._context)
            else:
                answer = await ask_person(asked, self._context)
            if isinstance(answer, dict):
                return types.ElicitResult(action="accept", content=None if asked.url else answer)
        except Exception as error:
            # The server is told no more than that, and gets to end the call in good order.
            self._mishaps.append(
                self._say(f"asked a question, which was cancelled ({describe_error(error)}).")
            )
            answer = None
        return types.ElicitResult(action="cancel" if answer is None else "decline")

    def _notes(self) -> list[str]:
        return [*self._mishaps, *([_REFUSED] if self._caller.refused else [])]

    def _error(self, text: str) -> MCPToolError:
        return MCPToolError(self._say(text))

    def _say(self, text: str) -> str:
        return f"{self._settings.title} {self._settings.secrets.hide(text)}"


def _is_from_the_server(error: Exception) -> bool:
    """The SDK reports a broken or unreadable reply as if the server had sent an error."""
    if not isinstance(error, MCPError) or isinstance(error, ConnectionClosedError):
        return False
    if error.code == types.CONNECTION_CLOSED:  # which is also many servers' code for any error
        return not error.message.startswith(("Connection closed", "SSE stream"))
    return error.code != types.PARSE_ERROR


def _addresses(error: MCPError) -> list[str]:
    """The revision 2025-11-25 lets a server refuse a call until the person has visited a page."""
    match error.code, error.data:
        case types.URL_ELICITATION_REQUIRED, {"elicitations": [*wanted]}:
            pages = [each for each in wanted if isinstance(each, dict)]
            return [f"The user must open {p.get('url')} first: {p.get('message')}" for p in pages]
    return []
