"""The HTTP route: who asks, about which session, and the answer as server-sent events."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import ExitStack, aclosing
from typing import Annotated

from ag_ui.core import BaseEvent, RunAgentInput
from fastapi import Depends, FastAPI, Request, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from perdure.actors.agent.agent import pick_agent
from perdure.actors.errors import AccessError, ConfigurationError, InputError, StateError
from perdure.actors.telemetry.context import continuing
from perdure.eventstore.errors import PerdureError
from perdure.protocols.ag_ui.accepting import Accepted, accept
from perdure.protocols.ag_ui.streaming import stream
from perdure.protocols.ag_ui.thread import Thread
from perdure.runtime import AsyncRuntime
from perdure.server.app import check_arguments
from perdure.server.feeds import Feeds
from perdure.server.guard import USER, Guard, UserOf
from perdure.server.problems import refusal_of
from perdure.server.reads import KEEPALIVE_SECONDS
from perdure.server.targets import Service


def add_route(app: FastAPI, runtime: AsyncRuntime | None, path: str, user: UserOf | None) -> None:
    if isinstance(served := getattr(app.state, "service", None), Service):
        if user or runtime not in (None, served.runtime):
            raise ConfigurationError("This app has its runtime and its user from create_app.")
        service, own = served, None
    elif runtime is None:
        raise ConfigurationError("For an app of your own, write add_ag_ui(app, runtime).")
    else:
        check_arguments(runtime, user, None)
        service, own = Service(runtime, Feeds()), Guard(app, user, None, (), ())

    @app.post(path, include_in_schema=False)
    async def ag_ui(
        request: Request,
        run: RunAgentInput,
        held: Annotated[ExitStack, Depends(_until_answered)],
        agent: str | None = None,
    ) -> Response:
        name = await own.user_of(request) if own else request.scope[USER]
        try:
            held.enter_context(service.feeds.room(service.driver.limits.streams))
            chosen = pick_agent(service.agents, agent)
            session = service.runtime.session(chosen, run.thread_id, user=name)
            thread = await Thread.read(session, chosen)
            # Before the response starts, since a client that leaves cancels the stream.
            with continuing(request.headers):
                accepted = await _accepted_or_why_not(thread, run)
        except PerdureError as error:
            return await refusal_of(request, error)  # a user's app has no handler for it
        return EventSourceResponse(
            _frames(stream(thread, run, accepted)),
            sep="\n",
            ping=KEEPALIVE_SECONDS,
            ping_message_factory=lambda: ServerSentEvent(comment="keepalive", sep="\n"),
        )


async def _accepted_or_why_not(thread: Thread, run: RunAgentInput) -> Accepted | PerdureError:
    """The protocol has a run that does not fit its thread end in RUN_ERROR, not in a status."""
    try:
        return await accept(thread, run)
    except AccessError:
        raise
    except (InputError, StateError) as error:
        return error


async def _until_answered() -> AsyncIterator[ExitStack]:
    with ExitStack() as held:
        yield held


async def _frames(events: AsyncGenerator[BaseEvent, None]) -> AsyncGenerator[bytes, None]:
    async with aclosing(events):
        async for event in events:
            # The SDK's encoder fails on half an emoji, which a client's own message may hold.
            data = json.dumps(event.model_dump(by_alias=True), separators=(",", ":"))
            yield f"data: {data}\n\n".encode()
