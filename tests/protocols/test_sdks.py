"""What only looks like a protocol's SDK counts as a missing extra."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest

from perdure import ConfigurationError
from perdure.protocols.a2a import RemoteAgent, server
from perdure.protocols.ag_ui import mounting


@pytest.mark.parametrize(
    ("adapter", "distribution"), [(server, "a2a_sdk"), (mounting, "ag_ui_protocol")]
)
def test_an_older_sdk_does_not_count(adapter, distribution, tmp_path, monkeypatch):
    assert adapter.is_installed()
    (info := tmp_path / f"{distribution}-0.3.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {distribution}\nVersion: 0.3.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert not adapter.is_installed()


def test_a_module_of_the_same_name_does_not_count(monkeypatch):
    for name in ("a2a", "ag_ui"):
        monkeypatch.setitem(sys.modules, name, module_from_spec(ModuleSpec(name, None)))
    assert not mounting.is_installed()
    with pytest.raises(ConfigurationError, match=r"perdure\[a2a\]"):
        RemoteAgent("far", "http://localhost")
