"""The tools that search and read one user's memory files."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field

from perdure.actors.agent.capabilities import Capability
from perdure.actors.agent.context import Context, ToolContext
from perdure.actors.agent.tools import tool
from perdure.actors.errors import InputError
from perdure.actors.text import excerpt
from perdure.harness.documents import as_lines, decoded
from perdure.harness.files import fitted, lines_of
from perdure.harness.folders import Folder
from perdure.harness.index import MemoryIndex

HIT_CHARS = 2000
NOTICES = 10

Line = Annotated[int, Field(ge=1)]


class Recalling(Capability):
    instructions = (
        "Facts from earlier conversations are in MEMORY.md and memory/. Before you say that you "
        "do not know something about the user or the past, use memory_search."
    )

    def __init__(self, folder: Callable[[Context], Folder]) -> None:
        self._folder = folder

    @tool(read_only=True)
    def memory_search(self, query: str, context: ToolContext) -> str:
        """Search your memory files by words. Gives lines as PATH:LINE:TEXT, the best first."""
        hits, left_out = MemoryIndex(self._folder(context).home)._find(query)
        rows = [f"{hit.path}:{hit.line_number}:{excerpt(hit.content, HIT_CHARS)}" for hit in hits]
        notices = [f"A memory file was not searched. {why}" for why in left_out[:NOTICES]]
        for each in notices:
            context.show(each, warning=True)
        return "\n".join([*(rows or ["No memory has these words."]), *map("[{}]".format, notices)])

    @tool(read_only=True, paths=["path"])
    def memory_get(
        self,
        path: str,
        startLine: Line,  # AgentScope's names
        endLine: Line,
        context: ToolContext,
    ) -> str:
        """Read lines of a memory file, such as those around a hit. Both ends are included."""
        lines = lines_of(as_lines(decoded(self._folder(context).read(path), path)))
        if not (wanted := lines[startLine - 1 : endLine]):
            raise InputError(f"{path} has the lines 1 to {len(lines):,}. Give a range of those.")
        return fitted(wanted, lambda count: f"Go on with startLine={startLine + count}.")
