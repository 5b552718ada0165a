"""Rewriting a store under the first of its keys."""

import contextlib

from perdure.eventstore.codec import Codec
from perdure.eventstore.coded import CODEC_NOTE, Coder, check_seal, seal_of
from perdure.eventstore.errors import DamagedLogError, StoreError
from perdure.eventstore.store import EventStore
from perdure.operations.logs import (
    add_unlisted,
    every_log,
    read_whole,
    without_runtime,
    write_whole,
)
from perdure.operations.reports import Problem, Progress, RekeyReport


async def rekey(
    raw: EventStore, codec: Codec | None, dry_run: bool, progress: Progress | None
) -> RekeyReport:
    if (seal := await seal_of(raw)) is None:
        raise StoreError(
            f"{raw.name} is not encrypted. To encrypt it, back it up, and restore that into a new "
            "store with a key."
        )
    check_seal(seal, codec, raw.name)
    assert codec is not None
    coder = Coder(codec)
    problems: list[Problem] = []
    rewritten = unchanged = 0
    async with contextlib.nullcontext() if dry_run else without_runtime(raw, "change its key"):
        async for log in every_log(raw, problems, progress):
            try:
                old = await read_whole(raw, log)
                new = old.decoded(coder).encoded(coder)
            except DamagedLogError as error:
                problems.append(Problem._of(log.key, error))
                continue
            if new == old:
                unchanged += 1
                continue
            rewritten += 1
            if not dry_run:
                await write_whole(raw, new, replace=True)
        await add_unlisted(raw, problems)
        if not dry_run:
            # The seal goes last, so that the new key alone opens the store only once it suffices.
            if not problems:
                await raw.write_notes({CODEC_NOTE: coder.seal()})
            await raw.scrub()
    return RekeyReport(rewritten=rewritten, unchanged=unchanged, problems=tuple(problems))
