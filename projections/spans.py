"""A log as OpenTelemetry spans.

Ids derive from the log, so that every process and every rebuild agrees on them. A run's spans come
together once it has ended, which is why no death leaves a part of them without its parent.
"""

import json
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from pydantic_core import to_json

from perdure.eventstore.events import Entry
from perdure.eventstore.store import LogInfo
from perdure.projections import conventions as names
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.messages import Message, Usage

_UNREAD = {ev.SessionCreated, ev.MediaStored, ev.InputReceived, ev.TurnStarted, ev.RunEnded}
_UNREAD |= {ev.ToolRequested, ev.Custom, ev.HookDecided, ev.ContextCompacted, ev.NoteShown}
_SPAN_TYPES = frozenset(each.type for each in ev.PAYLOADS if each not in _UNREAD)
_WAIT_ENDERS = (ev.RecoveryApplied, ev.ToolDecided)
NAME_CHARS = 200  # a model may make up any name for a tool


@dataclass(slots=True)
class Span:
    name: str
    trace_id: int
    id: int
    parent_id: int | None
    caller: ev.Trace | None
    start: int  # milliseconds since the epoch
    end: int
    attributes: dict[str, Any]
    error: str | None = None  # the text, if content is captured, and otherwise its type


def trace_id_of(log_id: str, turn_id: str, caller: ev.Trace | None) -> int:
    return caller.trace_id if caller else _digest(f"{log_id} {turn_id}", 16)


def span_id_of(log_id: str, origin: int | str | None) -> int:
    """`origin` is a run's id, or the seq of the event that began the span."""
    return _digest(f"{log_id} {origin}", 8)


def _digest(text: str, size: int) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=size).digest())


class Spans:
    """Give it a log's events of its `types`, starting between two runs.

    Args:
        content: Whether prompts, arguments, results and the text of errors go into the spans.
        stopped: The end of the run before, if the back end has that one.
    """

    def __init__(self, log: LogInfo, content: bool, stopped: Entry | None = None) -> None:
        self.types = _SPAN_TYPES if content else _SPAN_TYPES - {ev.UserMessage.type}
        self._log = log
        self._content = content
        self._stopped = stopped
        self._decision: str | None = None
        self._run: _Run | None = None

    def apply(self, entry: Entry) -> list[Span]:
        """The spans of the run that this event ends, if it does."""
        run, payload = self._run, entry.payload
        if run and entry.turn_id == run.turn_id:
            run.apply(entry)
            if isinstance(payload, ev.TurnStopped):
                self._run, self._stopped, self._decision = None, entry, None
                return run.finish(entry.at, payload)
        elif isinstance(payload, ev.RunStarted):
            self._run = run = _Run(self._log, entry, payload.trace, self._content)
            if self._stopped and self._stopped.turn_id == entry.turn_id:
                run.follow(self._stopped, self._decision)
        elif isinstance(payload, _WAIT_ENDERS):
            self._decision = _decision_of(payload)
        elif isinstance(payload, ev.SessionForked):
            self._stopped = None  # that run is in the source's trace
        return []

    def cut_short(self, at: int) -> list[Span]:
        """The spans of the open run, for a log that is being deleted."""
        run, self._run = self._run, None
        return run.finish(at, ev.TurnCancelled(reason="DELETED")) if run else []


def _decision_of(payload: ev.RecoveryApplied | ev.ToolDecided) -> str:
    if isinstance(payload, ev.RecoveryApplied):
        return payload.decision
    return "approved" if payload.approved else "denied"


class _Run:
    def __init__(self, log: LogInfo, start: Entry, caller: ev.Trace | None, content: bool) -> None:
        self.turn_id = start.turn_id or ""
        self._log_id = log.id
        self._agent = log.key.agent
        self._content = content
        self._common = {names.AGENT: log.key.agent, names.CONVERSATION: log.key.id}
        self._root = Span(
            f"invoke_agent {self._agent}",
            trace_id_of(log.id, self.turn_id, caller),
            span_id_of(log.id, start.run_id),
            caller.span_id if caller else None,
            caller,
            start.at,
            start.at,
            {names.OPERATION: "invoke_agent", **self._common, "perdure.turn.id": self.turn_id},
        )
        self._spans = [self._root]
        self._chat: Span | None = None
        self._failed_chat: Span | None = None  # the turn's last event says why
        self._tools: dict[str, Span] = {}
        self._recovery: Span | None = None  # if the latest event was a recovery's
        self._usage: Usage | None = None
        self._inputs: list[Message] = []  # since the last model call, and the run's
        self._said: list[Message] = []
        self._reply: Message | None = None
        self._latest_at = start.at

    def follow(self, stopped: Entry, decision: str | None) -> None:
        """Hang this run under the wait since the turn's last one."""
        assert isinstance(stopped.payload, ev.TurnStopped)
        wait = self._recover(stopped.seq, stopped.at, self._root.start, stopped.payload.status)
        wait.parent_id, self._root.parent_id = span_id_of(self._log_id, stopped.run_id), wait.id
        if decision:
            wait.attributes["perdure.recovery.decision"] = decision

    def apply(self, entry: Entry) -> None:
        recovery, self._recovery = self._recovery, None
        match entry.payload:
            case ev.ModelChunk() if self._chat:
                seconds = (entry.at - self._chat.start) / 1000
                self._chat.attributes.setdefault("gen_ai.response.time_to_first_chunk", seconds)
            case ev.UserMessage(message=message):
                self._inputs.append(message)
                self._said.append(message)
            case ev.ModelDispatched(model=model) if model != names.PLAN:
                self._begin_chat(entry, model or "unknown")
            case ev.AssistantMessage(message=message):
                self._replied(entry, message)
            case ev.ModelConsulted() as consulted:
                self._consulted(entry.seq, consulted)
            case ev.ToolDispatched(tool_call_id=id, name=name, arguments=arguments):
                self._tools[id] = tool = self._begin_tool(entry, id, name)
                if self._content:
                    text = names.cropped(to_json(arguments).decode())
                    tool.attributes["gen_ai.tool.call.arguments"] = text
            case family.ChildDispatched(tool_call_id=id, name=name):
                self._tools[id] = self._begin_tool(entry, id, name)
            case ev.ToolFinished(message=message):
                self._returned(entry, message)
            case ev.ModelEnded(status=status):
                self._failed_chat = self._chat if status == "failed" else None
                self._end_chat(entry)
            case ev.ModelRetried(retry_at=None):
                self._fail(self._end_chat(entry), "lost")
                self._recovered(entry, recovery, "agent_lost")
            case ev.ModelRetried(reason=reason):
                self._fail(self._end_chat(entry), names.error_type(reason), reason)
            case ev.ToolRetried(tool_call_id=id, reason=reason):
                self._fail(self._end_tool(entry, id, "retried"), names.error_type(reason), reason)
            case ev.ToolCutOff(tool_call_id=id, cause=cause, detail=detail):
                ended = self._end_tool(entry, id, cause)
                if cause != "unstarted":
                    self._fail(ended, cause, detail)
                if cause == "lost":
                    self._recovered(entry, recovery, "agent_lost")
            case ev.InteractionRequested(call=call, kind=kind):
                self._recovery = recovery
                if kind != "question":  # with which a tool may run on
                    self._end_tool(entry, call.id, "suspended")
            case ev.RunRecovered():
                self._recovered(entry, recovery, "session_lost")
        self._latest_at = entry.at

    def finish(self, at: int, stop: ev.TurnStopped) -> list[Span]:
        root = self._root
        for span in filter(None, (root, self._chat, *self._tools.values())):
            span.end = at
        for tool in self._tools.values():
            tool.attributes["perdure.tool.outcome"] = stop.status
        root.attributes |= {"perdure.turn.status": stop.status, "perdure.turn.reason": stop.reason}
        if self._usage:
            root.attributes |= names.usage_attributes(self._usage)
        if stop.status == "failed":
            kind = names.failure_type(stop)
            self._fail(root, kind, stop.error)
            self._fail(self._failed_chat, kind, stop.error)
        if self._reply and stop.status == "completed":
            self._note_reply(root, self._reply)
        self._note(root, "gen_ai.input.messages", self._said)
        for span in self._spans:
            span.end = max(span.end, span.start)  # the clock may be another node's
        return self._spans

    def _begin(self, name: str, seq: int, at: int, attributes: dict[str, Any]) -> Span:
        root, id = self._root, span_id_of(self._log_id, seq)
        attributes |= self._common
        self._spans.append(Span(name, root.trace_id, id, root.id, root.caller, at, at, attributes))
        return self._spans[-1]

    def _begin_chat(self, entry: Entry, name: str) -> None:
        provider, model = names.provider_and_model(name)
        self._root.attributes |= (used := {names.PROVIDER: provider, names.MODEL: model})
        attributes = {names.OPERATION: "chat", **used}
        self._chat = self._begin(f"chat {model}", entry.seq, entry.at, attributes)
        # Only what is new: with the whole context, a session's traces would grow by its square.
        self._note(self._chat, "gen_ai.input.messages", self._inputs)

    def _end_chat(self, entry: Entry) -> Span | None:
        chat, self._chat = self._chat, None
        if chat:
            chat.end = entry.at
        return chat

    def _replied(self, entry: Entry, reply: Message) -> None:
        self._reply, self._inputs = reply, []
        if chat := self._end_chat(entry):
            self._note_reply(chat, reply)
            self._spent(chat, reply.usage)

    def _consulted(self, seq: int, call: ev.ModelConsulted) -> None:
        provider, model = names.provider_and_model(call.model)
        attributes = {names.OPERATION: "chat", names.PROVIDER: provider, names.MODEL: model}
        chat = self._begin(f"chat {model}", seq, call.started_at, attributes)
        chat.end, chat.attributes["perdure.model.purpose"] = call.ended_at, call.purpose
        self._spent(chat, call.usage)
        if call.error is not None:
            self._fail(chat, names.error_type(call.error), call.error)

    def _spent(self, chat: Span, usage: Usage | None) -> None:
        if usage:
            chat.attributes |= names.usage_attributes(usage)
            self._usage = self._usage + usage if self._usage else usage

    def _begin_tool(self, entry: Entry, id: str, name: str) -> Span:
        name = name[:NAME_CHARS]
        attributes = {names.OPERATION: "execute_tool", names.TOOL: name, "gen_ai.tool.call.id": id}
        return self._begin(f"execute_tool {name}", entry.seq, entry.at, attributes)

    def _end_tool(self, entry: Entry, id: str, outcome: str) -> Span | None:
        if tool := self._tools.pop(id, None):
            tool.end, tool.attributes["perdure.tool.outcome"] = entry.at, outcome
        return tool

    def _returned(self, entry: Entry, message: Message) -> None:
        [result] = message.tool_results
        self._inputs.append(message)
        if result.id not in self._tools:  # it was refused, or began in an earlier run
            self._tools[result.id] = self._begin_tool(entry, result.id, result.name)
        tool = self._end_tool(entry, result.id, result.state)
        if result.state == "error":
            self._fail(tool, names.error_type(result.text), result.text)
        elif tool and self._content:
            tool.attributes["gen_ai.tool.call.result"] = names.cropped(result.text)

    def _recovered(self, entry: Entry, begun: Span | None, cause: str) -> None:
        """From the last sign of life. One death may take several events to account for."""
        self._recovery = begun or self._recover(entry.seq, self._latest_at, entry.at, cause)
        self._recovery.end = entry.at
        if self._recovery.attributes["perdure.recovery.cause"] != cause:
            self._recovery.attributes["perdure.recovery.cause"] = "session_and_agent_lost"

    def _recover(self, seq: int, start: int, end: int, cause: str) -> Span:
        span = self._begin(f"recover {self._agent}", seq, start, {"perdure.recovery.cause": cause})
        span.end = end
        return span

    def _fail(self, span: Span | None, kind: str, text: str | None = None) -> None:
        if span:
            span.attributes[names.ERROR] = kind
            span.error = names.cropped(text) if text and self._content else kind

    def _note_reply(self, span: Span, reply: Message) -> None:
        span.attributes["gen_ai.response.finish_reasons"] = (names.finish_reason(reply),)
        self._note(span, "gen_ai.output.messages", [reply])

    def _note(self, span: Span, attribute: str, messages: list[Message]) -> None:
        if self._content and messages:
            content = [names.as_content(each) for each in messages]
            span.attributes[attribute] = json.dumps(content, ensure_ascii=False)
