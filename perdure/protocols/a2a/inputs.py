"""A client's message as a session's input, or as the answer to a request."""

from typing import Any, TypeVar

from a2a import types as a2a
from a2a.utils.errors import ContentTypeNotSupportedError
from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import to_json

from perdure.actors.errors import InputError
from perdure.actors.session import commands as cmd
from perdure.actors.text import problems
from perdure.approvals import Approve, Deny, checked_answer
from perdure.checks import checked_result, checked_text
from perdure.projections import events as ev
from perdure.projections.media import Audio, Image, Video
from perdure.projections.messages import Part, Text

INPUT_MODES = ["text/plain", "application/json", "image/*", "audio/*", "video/*"]

_MEDIA: dict[str, type[Image | Audio | Video]] = {"image": Image, "audio": Audio, "video": Video}
_VERDICTS = {"approve": True, "yes": True, "deny": False, "no": False}


class _Form(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)
    reason: str | None = None


class _Approval(_Form):
    approved: bool
    arguments: dict[str, Any] | None = None


class _Reconciliation(_Form):
    result: Any = None
    error: str | None = None
    rerun: bool = False


_F = TypeVar("_F", bound=_Form)


def content_of(message: a2a.Message) -> list[Part]:
    blocks: list[Part] = []
    for block in map(_block, message.parts):
        # A message's text is its blocks with nothing between them.
        if blocks and isinstance(last := blocks[-1], Text) and isinstance(block, Text):
            blocks[-1] = Text(text=f"{last.text}\n{block.text}")
        else:
            blocks.append(block)
    return blocks


def named(message: a2a.Message, key: str) -> str | None:
    """An id in the metadata. The rest is not read, and may hold what JSON cannot."""
    if (value := message.metadata.fields.get(key)) is None or value.HasField("null_value"):
        return None
    if value.HasField("number_value"):
        return str(_plain(value.number_value))
    if not value.HasField("string_value"):
        raise InputError(f"{key} in a message's metadata is a string.")
    return str(value.string_value)


def settling(request: ev.InteractionRequested, message: a2a.Message) -> cmd.Command:
    blocks = content_of(message)
    if not isinstance(said := blocks[0], Text) or len(blocks) > 1:
        raise ContentTypeNotSupportedError("An answer takes text and data, but no media.")
    data = next((_value(part) for part in message.parts if part.HasField("data")), None)
    match request.kind:
        case "confirmation":
            return cmd.Respond(request.request_id, *checked_answer(_verdict(said.text, data)))
        case "unknown_outcome":
            return _reconcile(request.request_id, data)
    return cmd.Respond(request.request_id, *checked_answer(said.text))


def _verdict(text: str, data: Any) -> Approve | Deny:
    # Whole words only: "yes, but only half" must not approve the call as it stands.
    if data is None and (word := text.strip(" \n.!").lower()) in _VERDICTS:
        return Approve() if _VERDICTS[word] else Deny()
    how = "A call waits for approval. Send 'approve', 'deny' or a data part with approved."
    form = _filled(_Approval, data, how)
    return Approve(form.arguments, form.reason) if form.approved else Deny(form.reason)


def _reconcile(id: str, data: Any) -> cmd.Reconcile:
    how = "A call's outcome is unknown. Send a data part with one of result, error and rerun."
    form = _filled(_Reconciliation, data, how)
    if ("result" in form.model_fields_set) + (form.error is not None) + form.rerun != 1:
        raise InputError(how)
    reason = None if form.reason is None else checked_text(form.reason, "reason")
    if form.rerun:
        return cmd.Reconcile(id, "rerun", "", reason)
    if form.error is not None:
        return cmd.Reconcile(id, "error", checked_text(form.error, "error"), reason)
    return cmd.Reconcile(id, "result", checked_result(form.result, "result"), reason)


def _filled(form: type[_F], data: Any, how: str) -> _F:
    try:
        return form.model_validate(data)
    except ValidationError as error:
        raise InputError(how if data is None else f"{how} ({problems(error)})") from None


def _block(part: a2a.Part) -> Part:
    media_type = part.media_type.partition(";")[0].strip().lower()
    family = media_type.partition("/")[0]
    match part.WhichOneof("content"):
        case None:
            raise InputError("A part is empty. Give it text, data, raw or url.")
        case "text":
            return Text(text=part.text)
        case "data":
            value = _value(part)
            return Text(text=value if isinstance(value, str) else to_json(value).decode())
        case "url" if family in _MEDIA:
            return _MEDIA[family].from_url(part.url)
        case "raw" if family in _MEDIA:
            return _MEDIA[family].from_bytes(part.raw, media_type)
        case "raw" if family == "text" or media_type == "application/json":
            return Text(text=part.raw.decode(errors="replace"))
    raise ContentTypeNotSupportedError(
        f"A file of type {media_type!r:.80} is not supported. Send an image, audio or video with "
        "its media type, or the bytes of a text."
    )


def _value(part: a2a.Part) -> Any:
    try:
        return _plain(MessageToDict(part.data))
    except ValueError:
        raise InputError("A data part holds a number that JSON cannot.") from None


def _plain(value: Any) -> Any:
    """Protobuf makes every number a float and orders keys at random. A retry must read the same."""
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return list(map(_plain, value))
    whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if whole else value
