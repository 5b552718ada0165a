"""The one event that ends a call."""

from perdure.actors.session.decision import Decision
from perdure.projections import events as ev
from perdure.projections.family import CHILD_REASON
from perdure.projections.messages import Message, Part, ResultState, Text, ToolResult
from perdure.projections.state import Call
from perdure.projections.turns import Outcome


def record_result(
    d: Decision,
    call: Call,
    state: ResultState,
    text: str,
    media: tuple[Part, ...] = (),
    reconciled: bool | None = None,
    of_child: Outcome | None = None,
) -> None:
    if call.edited:
        # The model's own message still holds the arguments that it chose.
        text = f"The user changed the arguments to {call.use.arguments}.\n{text}"
    output = (Text(text=text), *media)
    message = Message(
        id=d.world.new_id(),
        role="tool",
        content=(ToolResult(id=call.use.id, name=call.use.name, output=output, state=state),),
        timestamp=d.world.now,
        metadata={CHILD_REASON: of_child.reason} if of_child else {},
        usage=of_child.usage if of_child and of_child.usage.total_tokens else None,
    )
    d.emit(ev.ToolFinished(tool_call_id=call.use.id, message=message, reconciled=reconciled))
