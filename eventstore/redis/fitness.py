"""Whether a server can hold a store, and keep what it has acknowledged."""

import logging

from redis.exceptions import ResponseError

from perdure.eventstore.errors import StoreError
from perdure.eventstore.redis.server import Server

OLDEST_VERSION = 7  # the first whose scripts declare flags

_DURABLE = {"appendonly": "yes", "appendfsync": "always", "no-appendfsync-on-rewrite": "no"}
_EVICTION = ("maxmemory", "maxmemory-policy")

logger = logging.getLogger("perdure")


async def check_server(server: Server, *, writing: bool) -> None:
    """It does not wait for a server, since a wrong URL is likelier than a restart."""
    with server.explained("open"):
        # Unlike INFO, this needs no rights.
        reply = await server.client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
    hello = dict(zip(reply[::2], reply[1::2], strict=True))
    if hello["mode"] != "standalone":
        raise StoreError(
            f"{server.name} runs in {hello['mode']} mode, which perdure does not support. "
            "An append changes keys that all sessions share, so name a single primary server."
        )
    if int(hello["version"].partition(".")[0]) < OLDEST_VERSION:
        raise StoreError(
            f"{server.name} is version {hello['version']}. "
            f"Use Valkey, or Redis {OLDEST_VERSION} or later."
        )
    if writing and hello["role"] != "master":
        raise StoreError(f"{server.name} is a replica. Name its primary.")


async def warn_of_losses(server: Server) -> None:
    with server.explained("open"):
        try:
            settings = await server.client.config_get(*_DURABLE, *_EVICTION)
        except ResponseError:  # hosted servers hide or forbid CONFIG
            settings = {}
    if settings.keys() != {*_DURABLE, *_EVICTION}:
        logger.warning(
            "Cannot tell whether %s keeps what it acknowledges, since CONFIG GET is not allowed "
            "there or leaves settings out. It needs %s and maxmemory-policy noeviction.",
            server.name,
            ", ".join(f"{name} {value}" for name, value in _DURABLE.items()),
        )
        return
    fixes = {name: value for name, value in _DURABLE.items() if settings[name] != value}
    # The volatile policies drop only keys that expire, and ours do not.
    if settings["maxmemory"] != "0" and str(settings["maxmemory-policy"]).startswith("allkeys"):
        fixes["maxmemory-policy"] = "noeviction"
    if fixes:
        logger.warning(
            "%s can lose what was acknowledged. Set %s.",
            server.name,
            ", ".join(f"{name} {value} (it is {settings[name]})" for name, value in fixes.items()),
        )
