"""Any store, seen through a codec."""

import base64
import contextlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from perdure.eventstore.codec import CODEC_VARIABLE, KEYS_VARIABLE, Codec, Encryption
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.events import Record
from perdure.eventstore.store import (
    Append,
    Census,
    Change,
    Checkpoint,
    Damage,
    EventStore,
    Fence,
    LogInfo,
    Owner,
    SessionKey,
    Summary,
)

CODEC_NOTE = "codec"
"""Its seal, by which a store that has a codec refuses a wrong one before anything is written."""


class Coder:
    """Applies a codec to a log's parts. What it makes of a text is a JSON string."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def seal(self) -> str:
        return f"{self._encode(CODEC_NOTE, CODEC_NOTE)} {self._codec.name}"

    def encode_record(self, log_id: str, record: Record) -> Record:
        return record._replace(data=self._encode(record.data, _place(log_id, record)))

    def decode_record(self, log_id: str, record: Record) -> Record:
        return record._replace(data=self.decode(record.data, _place(log_id, record)))

    def encode_checkpoint(self, log_id: str, saved: Checkpoint | None) -> Checkpoint | None:
        return saved and saved._replace(data=self._encode(saved.data, f"{log_id} {saved.seq}"))

    def decode_checkpoint(self, log_id: str, saved: Checkpoint | None) -> Checkpoint | None:
        with contextlib.suppress(DamagedLogError):  # it is only a cache
            return saved and saved._replace(data=self.decode(saved.data, f"{log_id} {saved.seq}"))
        return None

    def encode_summary(self, log_id: str, summary: Summary) -> Summary:
        return summary._replace(title=summary.title and self._encode(summary.title, log_id))

    def decode_log(self, log: LogInfo) -> LogInfo:
        title = ""
        with contextlib.suppress(DamagedLogError):  # or one title would fail a whole list
            title = log.summary.title and self.decode(log.summary.title, log.id)
        return log._replace(summary=log.summary._replace(title=title))

    def _encode(self, text: str, place: str) -> str:
        return f'"{base64.b64encode(self._codec.encode(text.encode(), place.encode())).decode()}"'

    def decode(self, text: str, place: str) -> str:
        try:
            return self._codec.decode(base64.b64decode(text[1:-1]), place.encode()).decode()
        except StoreError as error:
            raise DamagedLogError(str(error)) from None
        except Exception as error:
            raise DamagedLogError(
                f"The codec {self._codec.name} cannot decode {place} ({type(error).__name__}). "
                "Restore the store from a backup, or delete this session."
            ) from None


def _place(log_id: str, record: Record) -> str:
    return f"{log_id} {record.seq} {record.type}"


def check_seal(seal: str, codec: Codec | None, what: str) -> None:
    """Raises unless `codec` can decode what was stored under this seal."""
    sample, _, name = seal.partition(" ")
    if codec is None and name == Encryption.name:
        raise StoreError(
            f"{what} is encrypted. Set {KEYS_VARIABLE} to its key, or pass codec=Encryption(key)."
        )
    if codec is None or codec.name != name:
        raise StoreError(
            f"{what} was written with the codec {name!r}. "
            f"Pass that as codec=, or name it in {CODEC_VARIABLE}."
        )
    try:
        Coder(codec).decode(sample, CODEC_NOTE)
    except DamagedLogError as error:
        raise StoreError(f"{what} cannot be opened. {error}") from None


async def check_codec(store: EventStore, codec: Codec | None, *, adopt: bool) -> None:
    """With `adopt`, a store that was never used takes this codec for good."""
    if (seal := await seal_of(store)) is None and codec is not None:
        async with store.ownership_lock():
            if (seal := await seal_of(store)) is None:
                if (await store.owner()).alive or await store.sessions(limit=1):
                    raise StoreError(
                        f"{store.name} is in use without a codec or a key. Open it without one, or "
                        "back it up and restore that into a new store that has one."
                    )
                if adopt:
                    await store.write_notes({CODEC_NOTE: Coder(codec).seal()})
    if seal is not None:
        check_seal(seal, codec, store.name)


async def seal_of(store: EventStore) -> str | None:
    return (await store.notes([CODEC_NOTE])).get(CODEC_NOTE)


class CodedStore(EventStore):
    def __init__(self, raw: EventStore, codec: Codec) -> None:
        self.raw = raw
        self.codec = codec
        self.url, self.local, self.annex = raw.url, raw.local, raw.annex
        self._coder = Coder(codec)

    async def activate(self, key: SessionKey, generation: int) -> LogInfo:
        return self._coder.decode_log(await self.raw.activate(key, generation))

    async def append(self, append: Append) -> int | None:
        encoded = self._encoded(append.fence.log_id, *append[2:])
        return await self.raw.append(Append(append.fence, append.expected, *encoded))

    async def insert(
        self,
        log: LogInfo,
        records: Sequence[Record],
        checkpoint: Checkpoint | None = None,
        *,
        replace: bool = False,
    ) -> None:
        records, summary, checkpoint = self._encoded(log.id, records, log.summary, checkpoint)
        await self.raw.insert(log._replace(summary=summary), records, checkpoint, replace=replace)

    def _encoded(
        self, id: str, records: Sequence[Record], summary: Summary, checkpoint: Checkpoint | None
    ) -> tuple[list[Record], Summary, Checkpoint | None]:
        return (
            [self._coder.encode_record(id, record) for record in records],
            self._coder.encode_summary(id, summary),
            self._coder.encode_checkpoint(id, checkpoint),
        )

    async def describe(self, key: SessionKey) -> LogInfo | None:
        log = await self.raw.describe(key)
        return log and self._coder.decode_log(log)

    async def read(self, log_id: str, **range: Any) -> list[Record]:
        records = await self.raw.read(log_id, **range)
        return [self._coder.decode_record(log_id, record) for record in records]

    async def find(self, log_id: str, key: str) -> Record | None:
        record = await self.raw.find(log_id, key)
        return record and self._coder.decode_record(log_id, record)

    async def checkpoint(self, log_id: str) -> Checkpoint | None:
        return self._coder.decode_checkpoint(log_id, await self.raw.checkpoint(log_id))

    async def sessions(self, **page: Any) -> list[LogInfo]:
        return [self._coder.decode_log(log) for log in await self.raw.sessions(**page)]

    async def changes(self, after: int, limit: int = 100) -> list[Change]:
        changes = await self.raw.changes(after, limit)
        return [Change(stamp, self._coder.decode_log(log)) for stamp, log in changes]

    async def claim(self, holder: str) -> int:
        # The keys may have been changed while the caller waited for the ownership lock.
        check_seal(await seal_of(self.raw) or "", self.codec, self.name)
        return await self.raw.claim(holder)

    # The rest holds nothing that a codec covers.

    async def open(self, *, create: bool) -> None:
        await self.raw.open(create=create)

    async def delete(self, fence: Fence) -> None:
        await self.raw.delete(fence)

    async def due(self, now: int) -> list[SessionKey]:
        return await self.raw.due(now)

    async def census(self, statuses: Collection[str]) -> list[Census]:
        return await self.raw.census(statuses)

    async def notes(self, names: Collection[str]) -> dict[str, str]:
        return await self.raw.notes(names)

    async def note_names(self, prefix: str, *, after: str = "", limit: int = 100) -> list[str]:
        return await self.raw.note_names(prefix, after=after, limit=limit)

    async def write_notes(self, notes: Mapping[str, str | None]) -> None:
        await self.raw.write_notes(notes)

    def ownership_lock(self) -> AbstractAsyncContextManager[None]:
        return self.raw.ownership_lock()

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        return self.raw.lock(name)

    async def owner(self) -> Owner:
        return await self.raw.owner()

    async def hold(self, generation: int) -> None:
        await self.raw.hold(generation)

    async def release(self) -> None:
        await self.raw.release()

    async def close(self) -> None:
        await self.raw.close()

    async def size(self) -> int | None:
        return await self.raw.size()

    async def scrub(self) -> None:
        await self.raw.scrub()

    async def hidden_damage(self) -> list[Damage]:
        return await self.raw.hidden_damage()
