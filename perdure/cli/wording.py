"""Plain words for what is not text: media, an answer's schema and a deadline."""

import json
from datetime import date, datetime
from typing import Any

from perdure.projections.media import Audio, Image, StoredSource, UrlSource, Video

_SIMPLE_TYPES = {
    "string": "text",
    "number": "a number",
    "integer": "a whole number",
    "boolean": "true or false",
}


def placeholder(block: Image | Audio | Video) -> str:
    match block.source:
        case StoredSource(media_type=media_type, size=size):
            return f"[{media_type}, {byte_size(size)}]"
        case UrlSource(url=url):
            return f"[{block.type} at {url}]"
    return f"[{block.type}]"


def byte_size(size: int) -> str:
    if size < 1000:
        return f"{size} B"
    if size >= 999_950_000:
        return f"{size / 1e9:,.1f} GB"
    return f"{size / 1e3:.0f} kB" if size < 999_500 else f"{size / 1e6:.1f} MB"


def expiry(milliseconds: int) -> str:
    at = datetime.fromtimestamp(milliseconds / 1000)
    when = f"{at:%T}" if at.date() == date.today() else f"{at:%F %T}"
    return f"Unless approved by {when}, it is denied."


def answer_form(schema: dict[str, Any]) -> list[str]:
    """A line for each field of a flat object. The schema is a tool's, and may be any JSON."""
    fields, required = schema.get("properties"), schema.get("required")
    if not (fields and isinstance(fields, dict) and all(map(_kind, fields.values()))):
        return [f"Answer with JSON that fits {_json(schema)}"]
    lines = ["Answer with a JSON object of:"]
    for name, field in fields.items():
        optional = "" if isinstance(required, list) and name in required else ", optional"
        about = field.get("description") or field.get("title")
        lines.append(f"{_json(name)}: {_kind(field)}{optional}" + (f" ({about})" if about else ""))
    return lines


def _kind(field: object) -> str | None:
    match field:
        case {"enum": [_, *_] as values}:
            return " or ".join(map(_json, values))
        case {"const": value}:
            return _json(value)
        case {"anyOf": [one, {"type": "null"}]}:
            return _kind(one)
        case {"oneOf": [_, *_] as options} if all(kinds := list(map(_kind, options))):
            return " or ".join(map(str, kinds))
        case {"type": str(name)}:
            return _SIMPLE_TYPES.get(name)
    return None


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
