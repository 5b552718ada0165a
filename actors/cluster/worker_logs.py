"""Which of the workers' output a driver of the embedded Ray shows."""

import sys
from typing import Any

# Now and then `ray.kill` makes Ray abort in the process that it is ending anyway.
_DEATH_RATTLE = "terminate called after throwing an instance of 'std::bad_optional_access'"


class OutputFilter:
    """Shows what tools and models print, as they printed it, and nothing of Ray's own."""

    def __init__(self) -> None:
        self._dying: set[object] = set()

    def __call__(self, batch: dict[str, Any], ignore_prefix: bool) -> None:
        if not (batch.get("actor_name") or batch.get("task_name")):
            return
        source = (batch["pid"], batch["is_err"])
        for line in batch["lines"]:
            if line.startswith(_DEATH_RATTLE):
                self._dying.add(source)
            if source not in self._dying:
                print(line, file=sys.stderr if batch["is_err"] else sys.stdout)
