"""The hooks before a model call. A later attempt takes their decision from the log."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from perdure.actors.agent.context import Context
from perdure.actors.agent.hooks import Compactable, HookError, Hooks, PreCall, PreModel
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.agent.session_view import SessionView
from perdure.actors.effects import CallModel
from perdure.actors.media import detach
from perdure.actors.text import describe_error, storable
from perdure.eventstore.events import Payload, new_id
from perdure.projections.events import ContextCompacted, HookDecided, Span
from perdure.projections.messages import INPUT_KIND, Message


class Stopped(Exception):
    """A hook ends the turn. Holds the reply."""


class Preparation:
    def __init__(
        self,
        hooks: Hooks,
        view: SessionView,
        effect: CallModel,
        context: Context,
        record: Callable[[tuple[Payload, ...]], None],
    ) -> None:
        self._hooks = hooks
        self._view = view
        self._effect = effect
        self._context = context
        self._record = record
        self._media: list[Payload] = []

    async def screened(self) -> list[Message]:
        """The working context, once PreCall hooks have seen what is new in it."""
        stop = self._view.stop
        # Also when the turn is about to stop: later turns send what was steered into this one.
        messages = await self._screen()
        if stop and stop.turn_id == self._effect.turn_id:
            assert isinstance(stop.payload, HookDecided)
            raise Stopped(stop.payload.stop)
        return messages

    async def _screen(self) -> list[Message]:
        view, messages = self._view, self._view.messages
        earlier = view.decisions.get("PreCall")
        begins = not self._effect.steps and not (
            earlier and earlier.turn_id == self._effect.turn_id
        )
        if PreCall not in self._hooks or not (begins or view.unscreened):
            return messages
        kept = messages[: len(messages) - view.unscreened]
        new = messages[len(kept) :]
        event = PreCall(self._context, list(new))
        changed_by = await self._hooks.decide(event)
        changes: dict[str, Any] = {}
        if event.messages != new:
            if any(message.role != "user" for message in _messages(event.messages)):
                raise HookError("A PreCall hook may add only messages in the user's role.")
            changes["replaced"] = tuple(message.id for message in new)
            changes["messages"] = stored = tuple(map(self._storable, event.messages))
            # This attempt goes on with the data in hand, under the ids that later ones will read.
            pairs = zip(event.messages, stored, strict=True)
            event.messages = [own.model_copy(update={"id": its.id}) for own, its in pairs]
        self._log(event, changed_by, changes)
        return kept + event.messages

    async def compacted(self, point: type[Compactable], messages: list[Message]) -> list[Message]:
        """The same list if hooks leave it alone. They are asked at most once after they acted."""
        earlier = self._view.decisions.get(point.__name__)
        if point not in self._hooks or (earlier and earlier.run_id == self._effect.run_id):
            return messages
        event = point(self._context, tuple(messages))
        changed_by = await self._hooks.decide(event)
        cut, ledger = event.cut, self._context._ledger
        if cut and event.summary:
            if cut not in range(1, len(messages)) or messages[cut].role == "tool":
                raise HookError(
                    "A hook's cut must keep a message, and part no tool call from its result."
                )
            text = storable(event.summary)
            summary = Message.user(text).model_copy(update={"metadata": {INPUT_KIND: "hint"}})
            ledger.add(ContextCompacted(summary=summary, first_kept=messages[cut].id, removed=cut))
            messages = [summary, *messages[cut:]]
        if changed_by or ledger.events:
            self._log(event, changed_by, {})
        return messages

    async def adjust(self, event: PreModel) -> None:
        """Change the request as this step's hooks decide, or decided before."""
        if type(event) not in self._hooks:
            return
        earlier = self._view.decisions.get(type(event).__name__)
        # A resume asks again: the earlier decision may be why the turn failed.
        if earlier and earlier.run_id == self._effect.run_id:
            assert isinstance(earlier.payload, HookDecided)
            if _replay(earlier.payload, event):
                return
        instructions, messages = event.instructions, list(event.messages)
        tools, options = list(event.tools), event.options
        changed_by = await self._hooks.decide(event)
        changes: dict[str, Any] = {}
        if not (isinstance(event.instructions, str) and isinstance(event.options, GenerateOptions)):
            raise HookError(
                "A hook must leave instructions as text, and options as GenerateOptions."
            )
        if event.instructions != instructions:
            changes["instructions"] = event.instructions = storable(event.instructions)
        if event.messages != messages:
            _check_pairs(_messages(event.messages))
            changes["messages"] = tuple(self._as_spans(event.messages, messages))
        if event.tools != tools:
            event.tools = [name for name in tools if name in event.tools]
            changes["tools"] = tuple(event.tools)
        if event.options != options:
            after = event.options.model_dump(mode="json", exclude={"execution"})
            before = options.model_dump(mode="json", exclude={"execution"})
            changes["options"] = {
                name: each for name, each in after.items() if each != before[name]
            }
        self._log(event, changed_by, changes)

    def _log(
        self,
        event: PreCall | PreModel | Compactable,
        changed_by: tuple[str, ...],
        changes: dict[str, Any],
    ) -> None:
        stop = event._says("stop")
        point = type(event).__name__
        decided = HookDecided(point=point, changed_by=changed_by, stop=stop, **changes)
        self._record((*self._media, *self._context._ledger.take(), decided))
        self._media.clear()
        if stop is not None:
            raise Stopped(stop)

    def _as_spans(self, after: list[Message], before: list[Message]) -> list[Span | Message]:
        """What is unchanged goes by reference, so that a step stores no more in a long session."""
        positions = {message.id: at for at, message in enumerate(before)}
        parts: list[Span | Message] = []
        previous = None
        for message in after:
            at = positions.get(message.id)
            if at is None or not _says_the_same(message, before[at]):
                at = None
                parts.append(self._storable(message))
            elif previous == at - 1 and isinstance(span := parts[-1], Span):
                parts[-1] = Span(first=span.first, last=message.id)
            else:
                parts.append(Span(first=message.id, last=message.id))
            previous = at
        return parts

    def _storable(self, message: Message) -> Message:
        try:
            content, media = detach(message.content)
            # A new id, so that no two messages of a context share one.
            copy = message.model_copy(update={"content": content, "id": new_id()})
            stored = Message.model_validate_json(copy.model_dump_json(warnings="error"))
        except ValueError as error:
            raise HookError(f"A hook's message cannot be stored: {describe_error(error)}") from None
        self._media += media
        return stored


def _says_the_same(message: Message, original: Message) -> bool:
    """A hook that rewrites every message returns copies, and most have nothing new."""
    return message is original or message in (original, original.with_text(original.text))


def _replay(decided: HookDecided, event: PreModel) -> bool:
    """False if new code has changed the context that the decision refers to."""
    if decided.messages is not None:
        try:
            event.messages = list(_from_spans(decided.messages, event.messages))
        except KeyError:
            return False
    if decided.instructions is not None:
        event.instructions = decided.instructions
    if decided.tools is not None:
        event.tools = [name for name in event.tools if name in decided.tools]
    if decided.options:
        event.options = event.options.replace(**decided.options)
    return True


def _from_spans(parts: Sequence[Span | Message], given: list[Message]) -> Iterator[Message]:
    positions = {message.id: at for at, message in enumerate(given)}
    for part in parts:
        if isinstance(part, Span):
            yield from given[positions[part.first] : positions[part.last] + 1]
        else:
            yield part


def _messages(value: object) -> list[Message]:
    if not (isinstance(value, list) and all(isinstance(each, Message) for each in value)):
        raise HookError("A hook must leave messages as a list of Message. See Message.user().")
    return value


def _check_pairs(messages: list[Message]) -> None:
    awaited: list[str] = []
    for message in messages:
        if [result.id for result in message.tool_results] != awaited[:1]:
            break
        awaited = awaited[1:] or [call.id for call in message.tool_calls]
    else:
        if not awaited:
            return
    raise HookError("A hook parted a tool call from its result. Keep or drop the two together.")
