"""Keeping a server's secrets out of what the SDK and its HTTP client log."""

import logging
from contextvars import ContextVar

from perdure.actors.secrecy import Secrets
from perdure.actors.telemetry.context import add_log_ids

_TRANSPORTS = ("mcp.client.sse", "mcp.client.stdio", "mcp.client.streamable_http")
_LOGGERS = (
    *_TRANSPORTS,
    "client",  # the SDK's session
    "mcp.shared.jsonrpc_dispatcher",
    "httpx2",
    "httpcore2.connection",
    "httpcore2.http11",
    "httpcore2.proxy",
)

logger = logging.getLogger("perdure.mcp")
logger.addFilter(add_log_ids)


_in_use: ContextVar[Secrets | None] = ContextVar("perdure_mcp_secrets", default=None)


def screen_logging(secrets: Secrets) -> None:
    """Covers this task and those that it starts. Others' use of the same loggers is left alone."""
    _in_use.set(secrets)
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_screen)


def _screen(record: logging.LogRecord) -> bool:
    if (secrets := _in_use.get()) is None:
        return True
    text = record.getMessage()
    if record.exc_info and (kind := record.exc_info[0]):
        # Its message may quote a part of a secret, which could not be recognised.
        text = f"{text} ({kind.__name__})"
    record.msg, record.args, record.exc_info = secrets.hide(text), (), None
    if record.name in _TRANSPORTS and record.levelno >= logging.WARNING:
        logger.info("%s", record.msg)  # the call or the turn reports it, with the server's name
        return False
    return True
