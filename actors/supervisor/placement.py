"""Which session actor an activating session goes to. A wrong choice is harmless: it is fenced."""

from collections.abc import Collection, Mapping

from perdure.actors import limits
from perdure.actors.settings import Settings

HOST_PREFIX = "session-"


def host_name(number: int) -> str:
    return f"{HOST_PREFIX}{number}"


def choose_host(loads: Mapping[str, int], ready: Collection[str], settings: Settings) -> str | None:
    """The actor for one more session, given how many each has. It may not exist yet.

    None means that placement is dedicated and every permitted actor is taken.
    """
    free = [name for name, load in loads.items() if settings.placement == "pooled" or not load]
    if free:
        # One that has just died has no sessions, and would draw them all to wait for its restart.
        return min(free, key=lambda name: (name not in ready, loads[name]))
    names = map(host_name, range(max(limits.DEDICATED_ACTORS, settings.pool_size)))
    return next((name for name in names if name not in loads), None)
