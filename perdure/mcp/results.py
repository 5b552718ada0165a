"""A server's result, as the text and media that a model can be given."""

import contextlib
from base64 import b64decode

import mcp_types as types
from pydantic_core import from_json

from perdure.actors.secrecy import Secrets
from perdure.actors.text import as_text
from perdure.mcp.errors import MCPToolError
from perdure.projections.media import Audio, Base64Source, Image, Video

Piece = str | Image | Audio | Video

_MEDIA: dict[str, type[Image | Audio | Video]] = {"image": Image, "audio": Audio, "video": Video}


def convert(result: types.CallToolResult, secrets: Secrets) -> str | list[Piece]:
    """Raises `MCPToolError` for a result that the server marked as an error."""
    pieces = [_piece(each) for each in result.content]
    texts = [each for each in pieces if isinstance(each, str)]
    media = [each for each in pieces if not isinstance(each, str)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        texts.append(as_text(result.structured_content))
    text = "\n".join(texts)
    if result.is_error:
        raise MCPToolError(secrets.hide(text) or "The server gave no reason.")
    text = secrets.hide_credentials(text)
    return [text, *media] if media else text


def _piece(block: types.ContentBlock) -> Piece:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _binary(block.data, block.mime_type, block.type)
        case types.ResourceLink():
            about = (block.name, block.mime_type, block.description)
            return f"[Resource {block.uri}: {', '.join(filter(None, about))}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[Resource {resource.uri}]\n{resource.text}"
    return _binary(resource.blob, resource.mime_type or "", f"Resource {resource.uri}")


def _binary(data: str, media_type: str, label: str) -> Piece:
    kind = media_type.partition("/")[0].lower()
    if data and kind in _MEDIA:
        return _MEDIA[kind](source=Base64Source(media_type=media_type, data=data))
    if kind == "text" or media_type.endswith(("json", "xml")):
        with contextlib.suppress(ValueError):
            return f"[{label}]\n{b64decode(data).decode()}"
    size = len(data.rstrip("=")) * 3 // 4
    return f"[{label}: {size:,} bytes of {media_type or 'binary data'}, left out]"


def _repeats(structured: object, texts: list[str]) -> bool:
    """Most servers send the data twice, and Python's wrap what is no object in "result"."""
    forms = [structured]
    if isinstance(structured, dict) and structured.keys() == {"result"}:
        forms.append(structured["result"])
    parsed = [_parsed(each) for each in texts]
    return bool(texts) and any(each in forms for each in (*texts, *parsed, texts, parsed))


def _parsed(text: str) -> object:
    try:
        return from_json(text)
    except ValueError:
        return text
