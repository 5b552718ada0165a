"""What the clients of services and models have in common."""

import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from pydantic import ValidationError

from perdure.actors.secrecy import scrubbed
from perdure.actors.text import describe_error, excerpt, problems
from perdure.knowledge.contracts import KnowledgeError

ERROR_CHARS = 1000

T = TypeVar("T")


class Lazy(Generic[T]):
    """A value that each process makes on first use, and that pickling leaves behind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._value: T | None = None

    def get(self, make: Callable[[], T]) -> T:
        with self._lock:
            if self._value is None:
                self._value = make()
            return self._value

    def __reduce__(self) -> tuple[Any, ...]:
        return Lazy, ()


def guarded(service: str, secrets: Iterable[str], call: Callable[[], T]) -> T:
    """Turns any failure into a `KnowledgeError` that names the service and none of the secrets."""
    try:
        return call()
    except ValidationError as error:
        problem = f"Its answer is not in the documented form ({problems(error)})."
    except Exception as error:
        problem = explained(error)
    # Outside the handler, so that the library's error, which may quote a key, is not chained.
    raise KnowledgeError(f"{service}: {excerpt(scrubbed(problem, list(secrets)), ERROR_CHARS)}")


def explained(error: Exception) -> str:
    return str(error) if isinstance(error, KnowledgeError) else describe_error(error)
