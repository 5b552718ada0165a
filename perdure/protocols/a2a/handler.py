"""The SDK's request handler. It keeps nothing: every answer is read from the log."""

import contextlib
import logging
from collections.abc import AsyncGenerator, Iterator
from typing import Any, NoReturn

from a2a import types as a2a
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length, validate_page_size

from perdure.actors.agent.agent import Agent
from perdure.actors.errors import InputError, StateError
from perdure.actors.telemetry.context import continuing
from perdure.eventstore.errors import PerdureError
from perdure.protocols.a2a.conversation import Conversation
from perdure.protocols.a2a.outputs import STATES, Changes, task_of
from perdure.protocols.a2a.tasks import TaskView, list_tasks
from perdure.server.guard import USER
from perdure.server.targets import Caller, Service

PAGE_SIZE = 50  # the protocol's default

logger = logging.getLogger("perdure")


class Handler(RequestHandler):
    def __init__(self, service: Service, agent: Agent) -> None:
        self._service = service
        self._agent = agent

    async def on_message_send(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._serving(params, context) as talk:
            view = await talk.refresh(await _send(talk, params, context))
            if not (params.configuration.return_immediately or view.is_at_rest):
                await talk.wait(view)
            return apply_history_length(task_of(view), params.configuration)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._serving(params, context) as talk, self._room():
            view = await _send(talk, params, context)
            yield apply_history_length(task_of(view), params.configuration)
            changes = Changes(view)
            async for _ in talk.follow(view, past_rests=False):
                for change in changes.take():
                    yield change

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        # In 0.3 a stream ends with its interaction, and a task that is over may be asked for.
        legacy = context.state["method"] == "tasks/resubscribe"
        with self._serving(params, context) as talk, self._room():
            view = await talk.read(params.id)
            if view.is_over and not legacy:
                raise StateError(f"The task is {view.turn.status}. Get it instead.")
            yield task_of(view)
            changes = Changes(view, repeat_rest=legacy)
            async for _ in talk.follow(view, past_rests=not legacy):
                for change in changes.take():
                    yield change

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._serving(params, context) as talk:
            validate_history_length(params)
            return apply_history_length(task_of(await talk.read(params.id)), params)

    async def on_cancel_task(
        self, params: a2a.CancelTaskRequest, context: ServerCallContext
    ) -> a2a.Task:
        with self._serving(params, context) as talk:
            return task_of(await talk.cancel(params.id))

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        with self._serving(params, context) as talk:
            validate_history_length(params)
            validate_page_size(
                size := params.page_size if params.HasField("page_size") else PAGE_SIZE
            )
            if (token := params.page_token) and not (token.isdecimal() and len(token) < 19):
                raise InputError("pageToken is the nextPageToken of the page before.")
            if not params.context_id:
                raise StateError("Tasks are listed one context at a time. Give a contextId.")
            log, since = await talk.log(params.context_id), params.status_timestamp_after
            found = [
                each
                for each in (await list_tasks(talk.store, log) if log else [])
                if each.at >= since.ToMilliseconds()
                and (not params.status or params.status == STATES[each.status])
            ]
            rest = [each for each in found if not token or each.seq < int(token)]
            views = [await talk.read(str(each.id)) for each in rest[:size]]
            return a2a.ListTasksResponse(
                tasks=[apply_history_length(task_of(view), params) for view in views],
                next_page_token=str(rest[size - 1].seq) if len(rest) > size else "",
                page_size=size,
                total_size=len(found),
            )

    async def _no_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = _no_push
    on_get_task_push_notification_config = _no_push
    on_list_task_push_notification_configs = _no_push
    on_delete_task_push_notification_config = _no_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has no extended card.")

    def _room(self) -> contextlib.AbstractContextManager[None]:
        return self._service.feeds.room(self._service.runtime._limits.streams)

    @contextlib.contextmanager
    def _serving(self, params: Any, context: ServerCallContext) -> Iterator[Conversation]:
        try:
            validate_proto_required_fields(params)
            yield Conversation(Caller(self._service, self._agent, context.state[USER]))
        except errors.A2AError:
            raise
        except InputError as error:
            raise errors.InvalidParamsError(str(error)) from None
        except StateError as error:
            raise errors.UnsupportedOperationError(str(error)) from None
        except PerdureError as error:
            raise errors.InternalError(str(error)) from None
        except Exception:
            # The SDK would send the client the exception's text.
            logger.exception("An A2A request to %s failed", self._agent.name)
            fault = "Something went wrong in the server. Its log has the cause."
            raise errors.InternalError(fault) from None


async def _send(
    talk: Conversation, params: a2a.SendMessageRequest, context: ServerCallContext
) -> TaskView:
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError
    with continuing(context.state["headers"]):
        return await talk.send(params.message)
