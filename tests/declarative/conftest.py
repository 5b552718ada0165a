import sys
import textwrap
from pathlib import Path

import pytest

from perdure.declarative import load


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current one. What is imported from it is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield tmp_path
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def loaded(folder):
    """Loads text or bytes as `app.yaml`, with `shop.py` beside it."""
    (folder / "shop.py").write_text(Path(__file__).with_name("shop.py").read_text())

    def loaded(text):
        data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        (folder / "app.yaml").write_bytes(data)
        return load("app.yaml")

    return loaded
