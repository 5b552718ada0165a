"""The frames of a stream that takes in descendants or is filtered.

Its cursors depend on where it began, so unlike a feed it is read and encoded for one client.
"""

import contextlib
from collections.abc import AsyncGenerator

from sse_starlette import ServerSentEvent

from perdure import following, nesting, reading
from perdure.actors.driver import Driver
from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.store import LogInfo
from perdure.projections.changes import Changes
from perdure.projections.cursors import Positions
from perdure.server.descent import address_of
from perdure.server.schemas import NestedFrame

LINE_END = "\n"


async def nested_frames(
    driver: Driver,
    log: LogInfo,
    after: int,
    positions: Positions,
    selection: nesting.Selection,
) -> AsyncGenerator[bytes, None]:
    # The folds need the events that the filters leave out, too.
    tree = nesting.Tree(driver, log.key, log.id, nesting.Selection(depth=selection.depth), True)
    folds: dict[nesting.Path, Changes] = {}
    try:
        if after and selection.depth != 0 and not positions:
            positions = await nesting.at_work(driver, log.id, after)
        merged = tree.merged(following.follow(driver, log, after), after, positions)
        async with contextlib.aclosing(merged):
            async for each, cursor in merged:
                record, path = each.record, each.path
                if path not in folds:
                    folds[path] = await Changes.after(driver.store, each.log_id, record.seq - 1)
                frame = NestedFrame.folding(
                    each.log_id,
                    record,
                    folds[path],
                    source=each.source,
                    address=address_of(path) or None,
                )
                if closed := each.closes:
                    folds = {at: fold for at, fold in folds.items() if at[: len(closed)] != closed}
                if selection.admits(each):
                    data = frame.model_dump_json()
                    yield ServerSentEvent(data, event="committed", id=cursor, sep=LINE_END).encode()
    except DamagedLogError:
        if not await reading.is_deleted(driver.store, log):
            raise
