"""Which session actor an activating session goes to. A wrong choice is harmless: it is fenced."""

from collections.abc import Collection, Mapping

from perdure.actors import limits
from perdure.actors.settings import Settings

HOST_PREFIX = "session-"
SESSIONS_PER_ACTOR = 100  # beyond this, a pool that may grow does


def host_name(number: int) -> str:
    return f"{HOST_PREFIX}{number}"


def wanted_hosts(sessions: int, settings: Settings) -> list[str]:
    """Those to keep, even if they are empty, for so many sessions in memory."""
    needed = -(-sessions // SESSIONS_PER_ACTOR) if settings.placement == "pooled" else 0
    count = max(settings.pool_size, min(needed, settings.max_pool_size))
    return [host_name(number) for number in range(count)]


def choose_host(loads: Mapping[str, int], ready: Collection[str], settings: Settings) -> str | None:
    """The actor for one more session, given how many each has. It may not exist yet.

    None means that placement is dedicated and every permitted actor is taken.
    """
    free = [name for name, load in loads.items() if settings.placement == "pooled" or not load]
    if free:
        # One that has just died has no sessions, and would draw them all to wait for its restart.
        # One that is no longer wanted has to run empty.
        wanted = set(wanted_hosts(sum(loads.values()), settings))
        return min(free, key=lambda name: (name not in ready, name not in wanted, loads[name]))
    names = map(host_name, range(max(limits.DEDICATED_ACTORS, settings.pool_size)))
    return next((name for name in names if name not in loads), None)
