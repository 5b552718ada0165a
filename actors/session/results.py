"""The one event that ends a call."""

from typing import Any

from perdure.actors.session.decision import Decision
from perdure.projections import events as ev
from perdure.projections.family import CHILD_REASON
from perdure.projections.messages import Message, Part, ResultState, Text, ToolResult, ToolUse
from perdure.projections.state import Call
from perdure.projections.turns import Outcome

_EDITED = "edited_input"


def record_result(
    d: Decision,
    call: Call,
    state: ResultState,
    text: str,
    media: tuple[Part, ...] = (),
    reconciled: bool | None = None,
    of_child: Outcome | None = None,
) -> None:
    metadata: dict[str, Any] = {CHILD_REASON: of_child.reason} if of_child else {}
    if call.edited:
        metadata[_EDITED] = call.use.input
        # The model's own message still holds the arguments that it chose.
        text = f"The user changed the arguments to {call.use.input_json}.\n{text}"
    output = (Text(text=text), *media)
    message = Message(
        id=d.world.new_id(),
        role="tool",
        content=(ToolResult(id=call.use.id, name=call.use.name, output=output, state=state),),
        timestamp=d.world.now,
        metadata=metadata,
        usage=of_child.usage if of_child and of_child.usage.total_tokens else None,
    )
    d.emit(ev.ToolFinished(tool_call_id=call.use.id, message=message, reconciled=reconciled))


def record_denial(d: Decision, call: Call, text: str) -> None:
    earlier = " But an earlier attempt began, and may have taken effect." if call.dispatched else ""
    record_result(d, call, "denied", text + earlier)


def as_it_ran(call: ToolUse, message: Message) -> tuple[dict[str, Any], str]:
    """For code that reads a result: the call's arguments, and its text without the note on them."""
    [result] = message.tool_results
    if isinstance(edited := message.metadata.get(_EDITED), dict):
        return edited, result.text.partition("\n")[2]
    return call.input, result.text
