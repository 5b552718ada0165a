import contextlib

import pytest

from tests.runtime.conftest import stage, store  # noqa: F401 (fixtures)
from tests.telemetry.receiver import Receiver


@pytest.fixture
def receiver(monkeypatch):
    """This process, and those that it starts, export to it."""
    with contextlib.closing(Receiver()) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver
