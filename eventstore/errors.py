"""Errors hold only plain values, so they cross process boundaries intact."""


class PerdureError(Exception):
    """The base of every error that perdure raises on purpose."""


class StoreError(PerdureError):
    """The store cannot be opened, read or written."""


class StoreOwnedError(StoreError):
    """Another runtime holds the store."""


class DamagedLogError(StoreError):
    """One session's log cannot be read. Other sessions are unaffected."""


class FencedError(PerdureError):
    """The writer was replaced, and must stop."""


class LogDeletedError(FencedError):
    """The log is gone."""


class ConflictError(FencedError):
    """The log does not end where the writer expected."""


def taken_over() -> StoreOwnedError:
    return StoreOwnedError(
        "Another runtime has taken over this store, or its own was stopped. "
        "Close this Runtime and open a new one."
    )
