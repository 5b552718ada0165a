"""Moving binary data out of messages and back, so that a log holds it once."""

import hashlib
from base64 import b64encode
from collections.abc import Callable, Iterable
from typing import TypeVar

from perdure.actors import limits
from perdure.actors.errors import InputError
from perdure.actors.text import storable
from perdure.eventstore.store import EventStore
from perdure.projections.events import MediaStored, decode, media_key
from perdure.projections.media import Base64Source, Media, StoredSource, UrlSource
from perdure.projections.messages import Block, Text, ToolResult

B = TypeVar("B", bound=Block)
Source = UrlSource | Base64Source | StoredSource


def detach(blocks: Iterable[B]) -> tuple[tuple[B, ...], tuple[MediaStored, ...]]:
    """The blocks as they are stored, and the data that they then refer to."""
    found: dict[str, MediaStored] = {}
    size, most = 0, limits.in_force().attachment_bytes

    def stored(source: Source) -> Source:
        nonlocal size
        if isinstance(source, UrlSource):
            return _checked_url(source)
        if isinstance(source, StoredSource):
            return source
        try:
            data = source.model_copy(update={"data": "".join(source.data.split())}).decoded()
        except ValueError:
            raise InputError("The data of an image, audio or video block is not base64.") from None
        if (size := size + len(data)) > most or not data:
            raise InputError(
                f"Attachments must not be empty, and together at most {most:,} bytes "
                "(attachment_bytes). Give a larger one by its URL."
            )
        id = hashlib.sha256(data).hexdigest()
        found[id] = MediaStored(id=id, data=b64encode(data).decode())
        return StoredSource(id=id, media_type=_checked_type(source.media_type), size=len(data))

    return with_sources(blocks, stored), tuple(found.values())


def with_sources(blocks: Iterable[B], change: Callable[[Source], Source]) -> tuple[B, ...]:
    def changed(block: B) -> B:
        update: dict[str, object] = {}
        if isinstance(block, Media):
            update = {"source": change(block.source)}
        elif isinstance(block, ToolResult):
            update = {"output": with_sources(block.output, change)}
        elif isinstance(block, Text):
            update = {"text": storable(block.text)}
        return block.model_copy(update=update)  # type: ignore[return-value]

    return tuple(map(changed, blocks))


def chars_of(blocks: Iterable[Block]) -> int:
    """Of a message's text and addresses, which stay in it when its data is detached."""
    return sum(
        len(each.text if isinstance(each, Text) else getattr(each.source, "url", ""))
        for each in blocks
        if isinstance(each, Text | Media)
    )


async def read_media(store: EventStore, log_id: str, id: str) -> str | None:
    """Its base64."""
    if (record := await store.find(log_id, media_key(id))) is None:
        return None
    stored = decode(record).payload
    assert isinstance(stored, MediaStored)
    return stored.data


def _checked_url(source: UrlSource) -> UrlSource:
    url = storable(source.url)
    if url.lower().startswith(("data:", "file:")) or "://" not in url or len(url) > 16_384:
        raise InputError(
            f"{url!r:.60} is not an address that a provider can fetch. "
            "Use from_file or from_bytes for data of your own."
        )
    return UrlSource(url=url)


def _checked_type(media_type: str) -> str:
    media_type = media_type.partition(";")[0].strip().lower()
    kind, _, subtype = media_type.partition("/")
    plain = media_type.isascii() and subtype.translate(dict.fromkeys(b".+-_")).isalnum()
    if kind not in ("image", "audio", "video") or not plain or len(media_type) > 100:
        raise InputError(f"{media_type!r:.60} is not a media type such as image/png or audio/wav.")
    return media_type
