"""The `perdure` command. `docs/cli.md` is its manual."""

import gc
import io
import sys

from perdure.actors.limits import GC_AFTER_ALLOCATIONS
from perdure.cli import operating
from perdure.cli.commands import cli
from perdure.cli.text import one_line
from perdure.eventstore.errors import PerdureError

cli.add_typer(operating.commands)


def main() -> None:
    gc.set_threshold(GC_AFTER_ALLOCATIONS)  # or a quarter of the start would go on collecting
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A reply may hold characters that the locale's encoding lacks.
        sys.stdout.reconfigure(errors="replace")
    try:
        cli(prog_name="perdure")
    except PerdureError as error:
        sys.exit(f"perdure: {one_line(str(error))}")
