"""Which session actor an activating session goes to. A wrong choice is harmless: it is fenced."""

from collections.abc import Mapping

from perdure.actors import limits
from perdure.actors.settings import Settings

HOST_PREFIX = "session-"


def host_name(number: int) -> str:
    return f"{HOST_PREFIX}{number}"


def choose_host(loads: Mapping[str, int], settings: Settings) -> str | None:
    """The actor for one more session, given how many each has. It may not exist yet.

    None means that placement is dedicated and every permitted actor is taken.
    """
    least_busy = min(loads, key=loads.__getitem__)
    if settings.placement == "pooled" or loads[least_busy] == 0:
        return least_busy
    names = map(host_name, range(max(limits.DEDICATED_ACTORS, settings.pool_size)))
    return next((name for name in names if name not in loads), None)
