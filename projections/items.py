"""UI items: messages, tool cards and notes, finished or not, under ids that never change."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from perdure.eventstore.events import Data, Entry
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.extensions import Note
from perdure.projections.messages import (
    INPUT_KIND,
    Block,
    Content,
    InputKind,
    Message,
    Role,
    Text,
    Thinking,
    ToolUse,
)

ItemStatus = Literal[
    "generating",
    "completed",
    "generating_arguments",
    "requested",
    "running",
    "suspended",
    "unknown",
    "success",
    "error",
    "denied",
    "cancelled",
    "interrupted",
]

STEP_STARTS = frozenset({ev.UserMessage.type, ev.ModelDispatched.type})
"""No item stays open across one of these events, so a page can be folded from any of them."""


class ChildLink(Data):
    """The session that does a call."""

    agent: str
    session_id: str
    seq: int
    """Of the `child/dispatch`."""


class Item(Content):
    """A message, a tool call with its result, or a note. A reply has text first, then thinking."""

    id: str
    kind: Literal["message", "tool", "note"]
    role: Role
    turn_id: str | None
    run_id: str | None
    seq: int
    """The event that opened it. Items are ordered by this."""
    status: ItemStatus
    progress: tuple[str, ...] = ()
    input_kind: InputKind | None = None
    """Marks a message that was steered or injected, or is a hint."""
    child: ChildLink | None = None
    note: Note | None = None


@dataclass
class _Draft:
    opened: Entry
    role: Role
    status: ItemStatus
    blocks: list[Block] = field(default_factory=list)
    fragments: list[Block] = field(default_factory=list)  # joined on reading, to stay linear
    progress: list[str] = field(default_factory=list)
    child: ChildLink | None = None


class Items:
    """The fold from events to items."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self._drafts: dict[str, _Draft] = {}
        self._streaming: set[str] = set()
        self._touched: list[str] = []
        for entry in entries:
            self.apply(entry)

    def all(self) -> list[Item]:
        return [self[id] for id in self._drafts]

    def __contains__(self, id: str) -> bool:
        return id in self._drafts

    def __getitem__(self, id: str) -> Item:
        draft = self._drafts[id]
        first = draft.opened.payload
        metadata = first.message.metadata if isinstance(first, ev.UserMessage) else {}
        note = first.note if isinstance(first, ev.NoteShown) else None
        return Item(
            id=id,
            kind="note" if note else "tool" if draft.role == "tool" else "message",
            role=draft.role,
            turn_id=draft.opened.turn_id,
            run_id=draft.opened.run_id,
            seq=draft.opened.seq,
            status=draft.status,
            content=tuple(draft.blocks) or _join(draft.fragments),
            progress=tuple(draft.progress),
            input_kind=metadata.get(INPUT_KIND),
            child=draft.child,
            note=note,
        )

    def apply(self, entry: Entry) -> list[str]:
        """Returns the ids of the items that the event added, changed or removed."""
        self._touched = []
        self._fold(entry)
        return self._touched

    def _fold(self, entry: Entry) -> None:
        match entry.payload:
            case ev.UserMessage(message=message):
                self._put(f"message:{message.id}", entry, "user", "completed", message.content)
            case ev.ModelChunk(model_call_id=model_call_id, chunk=chunk):
                if calls := chunk.tool_calls:
                    id = _tool_id(entry, calls[0].id)
                    draft = self._put(id, entry, "tool", "generating_arguments")
                else:
                    id = f"model:{model_call_id}"
                    draft = self._put(id, entry, "assistant", "generating")
                draft.fragments += chunk.content
                self._streaming.add(id)
            case ev.AssistantMessage(message=message):
                self._complete(entry, message)
            case ev.ModelEnded():
                for id in self._end_streaming():
                    self._drafts[id].status = "interrupted"
            case ev.ModelRetried():
                for id in self._end_streaming():
                    del self._drafts[id]
            case ev.ToolRequested(call=call):
                self._put(_tool_id(entry, call.id), entry, "tool", "requested", [call])
            case ev.ToolDecided(tool_call_id=call_id, approved=True, arguments=arguments):
                draft = self._set(entry, call_id, "requested")
                if arguments is not None:
                    draft.blocks[0] = draft.blocks[0].model_copy(update={"input": arguments})
            case ev.ToolDispatched(tool_call_id=call_id):
                # The notes of an earlier attempt would read as steps done twice.
                self._set(entry, call_id, "running").progress.clear()
            case ev.ToolChunk(tool_call_id=call_id, chunk=notes):
                self._touch(_tool_id(entry, call_id)).progress += notes
            case ev.ToolAnswered(tool_call_id=call_id):
                self._set(entry, call_id, "running")
            case ev.ToolRetried(tool_call_id=call_id, reason=reason):
                self._set(entry, call_id, "requested").progress.append(reason)
            case ev.ToolCutOff(tool_call_id=call_id):
                if self._drafts[_tool_id(entry, call_id)].status != "unknown":
                    self._set(entry, call_id, "interrupted")
            case ev.InteractionRequested(call=call, kind=kind, via=None):
                self._set(entry, call.id, "unknown" if kind == "unknown_outcome" else "suspended")
            case family.ChildDispatched(tool_call_id=call_id, agent=agent, session_id=id):
                link = ChildLink(agent=agent, session_id=id, seq=entry.seq)
                self._set(entry, call_id, "running").child = link
            case family.ChildOrdered(tool_call_id=call_id):
                self._set(entry, call_id, "running")
            case family.ChildReported(tool_call_id=call_id, status=status):
                self._set(entry, call_id, status)
            case ev.RecoveryApplied(tool_call_id=call_id, decision="rerun"):
                self._set(entry, call_id, "requested")
            case ev.NoteShown(note=note):
                self._put(f"note:{entry.seq}", entry, "system", "completed", [Text(text=note.text)])
            case ev.ToolFinished(tool_call_id=call_id, message=message):
                [result] = message.tool_results
                self._set(entry, call_id, result.state).blocks.append(result)

    def _complete(self, entry: Entry, reply: Message) -> None:
        kept = {_tool_id(entry, call.id) for call in reply.tool_calls}
        if reply.text or reply.thinking or not kept:
            kept.add(id := f"model:{reply.id}")
            self._put(id, entry, "assistant", "completed", _said(reply))
        # A hook or a structured answer can leave out what was streamed.
        self._streaming -= kept
        for id in self._end_streaming():
            del self._drafts[id]

    def _put(
        self, id: str, entry: Entry, role: Role, status: ItemStatus, blocks: Iterable[Block] = ()
    ) -> _Draft:
        self._drafts.setdefault(id, _Draft(entry, role, status))
        draft = self._touch(id)
        draft.status, draft.blocks = status, list(blocks)
        return draft

    def _set(self, entry: Entry, call_id: str, status: ItemStatus) -> _Draft:
        draft = self._touch(_tool_id(entry, call_id))
        draft.status = status
        return draft

    def _touch(self, id: str) -> _Draft:
        self._touched.append(id)
        return self._drafts[id]

    def _end_streaming(self) -> list[str]:
        ended, self._streaming = sorted(self._streaming), set()
        self._touched += ended
        return ended


def _join(fragments: list[Block]) -> tuple[Block, ...]:
    last = fragments[-1]
    if isinstance(last, ToolUse):
        raw = "".join(each.content or "" for each in fragments if each.type == "tool_use")
        return (ToolUse(id=last.id, name=last.name, content=raw),)
    return _said(Content.model_construct(content=tuple(fragments)))


def _said(reply: Content) -> tuple[Block, ...]:
    thinking = (Thinking(thinking=reply.thinking),) if reply.thinking else ()
    return (Text(text=reply.text), *thinking)


def _tool_id(entry: Entry, call_id: str) -> str:
    return f"tool:{entry.turn_id}:{call_id}"
