"""What commands and start-up raise. The store's errors are in `eventstore.errors`."""

from perdure.eventstore.errors import PerdureError


class ConfigurationError(PerdureError, ValueError):
    """An agent, tool, model or setting is not usable as defined."""


class InputError(PerdureError, ValueError):
    """A command's arguments are wrong. Nothing was stored."""


class AccessError(InputError):
    """The session is not this user's. Nothing was stored or read."""


class StateError(PerdureError):
    """The command does not fit what the session is doing now. Nothing was stored."""


class UnavailableError(PerdureError):
    """The runtime is closed, full or out of reach."""


class StillStoppingError(StateError):
    """The turn cannot resume until its tools have stopped. Holds the turn's id."""


class MovedError(PerdureError):
    """This actor does not have the session. Ask the supervisor, and try again."""

    reached = True  # an actor did answer


class NotReadyError(MovedError):
    """The session's actor has not started. Unlike a move, this counts towards an outage."""

    reached = False


def check_user(user: str | None, owner: str | None) -> None:
    """A caller that names no user is trusted with every session."""
    if user is not None and user != owner:
        raise AccessError(
            f"This session was not created for user {user!r}, and a session's user never "
            "changes. Use another session id."
        )


def closed_error() -> UnavailableError:
    return UnavailableError(
        "This runtime is not open. Use it inside its `with` or `async with` block; "
        "open turns continue when the store is next opened."
    )
