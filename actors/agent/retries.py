"""Whether a failed attempt gets another, and when."""

import contextlib
import math
import random
from collections.abc import Callable, Iterator
from typing import Any

from perdure.actors import limits
from perdure.actors.agent.model import ModelError, is_transient_status, retry_after_in
from perdure.actors.agent.options import ExecutionConfig
from perdure.actors.agent.tools import OutcomeUnknown

JITTER = 0.5


class Policy:
    """An `ExecutionConfig` with the defaults filled in."""

    def __init__(self, *configs: ExecutionConfig | None, default_attempts: int) -> None:
        """Of several, the last that sets a value decides it."""
        settings = [item for config in configs if config for item in vars(config).items()]
        given = {name: value for name, value in settings if value is not None}
        timeout: float = given.get("timeout", 300)
        self.seconds = timeout if timeout < 1e10 else None
        self.max_backoff: float = given.get("max_backoff", 30)
        self._max_attempts: int = given.get("max_attempts", default_attempts)
        self._initial_backoff: float = given.get("initial_backoff", 2)
        self._multiplier: float = given.get("backoff_multiplier", 2)
        self._retry_on: Callable[[Exception], bool] = given.get("retry_on", _is_transient)

    def next_wait(self, error: BaseException, failures: int) -> float | None:
        """Seconds until the next attempt, after so many that failed. None if there is none."""
        if failures < self._max_attempts and isinstance(error, Exception):
            with contextlib.suppress(Exception):  # a `retry_on` that fails has not said yes
                asked = _retry_after(error)
                if self._retry_on(error) and asked <= limits.RETRY_AFTER_SECONDS:
                    return max(asked, self._backoff(failures))
        return None

    def _backoff(self, failures: int) -> float:
        wait = min(self._initial_backoff, self.max_backoff)
        for _ in range(failures - 1):
            wait = min(wait * self._multiplier, self.max_backoff)
        return min(wait * random.uniform(1 - JITTER, 1 + JITTER), self.max_backoff)


def _retry_after(error: Any) -> float:
    """What the service asked for, as a `ModelError` or an HTTP client's error tells it."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        asked = getattr(error, "retry_after", 0) or retry_after_in(error.response.headers)
        seconds = float(asked or 0)
        return 0 if math.isnan(seconds) else seconds
    return 0


def _is_transient(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.transient
    for each in _causes(error):
        if status := getattr(getattr(each, "response", each), "status_code", None):
            return is_transient_status(status)
        if isinstance(each, OSError | OutcomeUnknown):
            return True
    return False


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """HTTP clients wrap the I/O error in their own. The depth is bounded, as a chain can loop."""
    for _ in range(8):
        if error is not None:
            yield error
            error = error.__cause__
