"""Large tool results, which stay in the session's log and out of the model's context."""

import json
import zlib
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from perdure.actors import limits
from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.hooks import PostActing, hook
from perdure.actors.agent.tools import tool
from perdure.actors.errors import ConfigurationError, InputError
from perdure.actors.text import as_text
from perdure.actors.validation import check_counts

FOLDER = "large_tool_results/"
PIECE_CHARS = 1_000_000  # so that reading a part costs no more in a larger result
PART_CHARS = 50_000
EXEMPT = frozenset(
    {"read_file", "write_file", "edit_file", "grep_files", "glob_files", "list_files"}
    | {"memory_search", "memory_get", "load_skill_through_path"}
)


class Eviction(Capability):
    """Gives the model the two ends of a large result, and `read_tool_result` for the rest.

    Args:
        max_result_chars: A longer result is evicted.
        preview_chars: What the model sees of each end.
        exempt: Tools that keep their own results short.
    """

    def __init__(
        self,
        *,
        max_result_chars: int = 80_000,
        preview_chars: int = 2000,
        exempt: Iterable[str] = EXEMPT,
    ) -> None:
        check_counts(1, max_result_chars=max_result_chars, preview_chars=preview_chars)
        if 2 * preview_chars > max_result_chars:
            raise ConfigurationError("preview_chars can be half of max_result_chars at most.")
        self._most = max_result_chars
        self._preview = preview_chars
        self._exempt = {"read_tool_result", *([exempt] if isinstance(exempt, str) else exempt)}

    @hook(PostActing, priority=1000)  # after any that removes secrets
    def _evict(self, event: PostActing) -> None:
        text, most = as_text(event.text), min(self._most, limits.in_force().tool_result_chars)
        if len(text) <= most or event.call.name in self._exempt:
            return
        id, kept = _keep(event.context, text)
        which = "It is" if kept == len(text) else f"Only the first {kept:,} are"
        event.text = (
            f"This result has {len(text):,} characters. {which} kept as {FOLDER}{id}, which "
            f"read_tool_result reads in parts. These are its start and its end.\n\n"
            f"{text[: self._preview]}\n[…]\n{text[-self._preview :]}"
        )

    @tool(read_only=True)
    async def read_tool_result(
        self,
        path: str,
        context: ToolContext,
        offset: Annotated[int, Field(ge=0)] = 0,
        limit: Annotated[int, Field(ge=1, le=PART_CHARS)] = 10_000,
        find: Annotated[str, Field(max_length=1000)] = "",
    ) -> str:
        """Read a part of a tool result that was too large to show.

        Args:
            path: As that result gave it.
            offset: The characters to skip.
            limit: The characters to read.
            find: Start where this exact text next occurs.
        """
        result = await _Kept.open(context, path)
        while find and offset < result.chars:
            at = (await result.read(offset, PIECE_CHARS + len(find))).find(find)
            offset += PIECE_CHARS if at < 0 else at
            if at >= 0:
                break
        if not (text := await result.read(offset, limit)):
            return f"{'It does not occur' if find else 'Nothing is'} at or after that offset."
        return f"[Characters {offset:,} to {offset + len(text):,} of {result.chars:,}]\n{text}"


def _keep(context: Context, text: str) -> tuple[str, int]:
    """The id of the list of pieces, and how many characters they hold."""
    pieces: list[str] = []
    kept, room = 0, limits.KEPT_BYTES_PER_CALL - 2**20
    while kept < len(text) and len(pieces) < limits.CUSTOM_EVENTS_PER_CALL // 2:
        piece = text[kept : kept + PIECE_CHARS]
        if (room := room - len(packed := zlib.compress(piece.encode(), 1))) < 0:
            break
        pieces.append(context.keep(packed))
        kept += len(piece)
    return context.keep(json.dumps({"chars": kept, "pieces": pieces}).encode()), kept


class _Kept:
    def __init__(self, context: Context, chars: int, pieces: list[str]) -> None:
        self._context, self.chars, self._pieces = context, chars, pieces

    @classmethod
    async def open(cls, context: Context, path: str) -> "_Kept":
        listing = await context.fetch(path.strip().rpartition("/")[2][:64].replace("\0", ""))
        if not (listing and listing.startswith(b'{"chars": ')):
            raise InputError("This session has no such result. Give the path exactly as it came.")
        return cls(context, **json.loads(listing))

    async def read(self, offset: int, limit: int) -> str:
        first, skipped = divmod(offset, PIECE_CHARS)
        ids = self._pieces[first : (offset + limit - 1) // PIECE_CHARS + 1]
        pieces = [zlib.decompress(await self._context.fetch(id) or b"").decode() for id in ids]
        return "".join(pieces)[skipped : skipped + limit]
