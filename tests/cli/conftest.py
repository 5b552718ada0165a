import pytest

from tests.cli.terminal import APP, Terminal


@pytest.fixture
def chat(tmp_path):
    """Starts chats on one store."""
    started = []

    def start(*arguments):
        started.append(Terminal("chat", APP, *arguments, cwd=tmp_path))
        return started[-1]

    yield start
    for terminal in started:
        terminal.kill()
