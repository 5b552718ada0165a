import shutil
import sys
from types import SimpleNamespace

import pytest

from perdure import Image
from perdure.cli import main
from perdure.operations import Operations
from perdure.testing import LocalRuntime
from tests.operations.shop import PICTURE, SECRET, SHOP


@pytest.fixture(scope="package")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "shop.db"
    with LocalRuntime([SHOP], store=path) as runtime:
        ann = runtime.session(SHOP, "ann", user="ann")
        ann.call([SECRET, Image.from_bytes(PICTURE, "image/png")])
        for number in range(15):  # enough for a checkpoint
            runtime.session(SHOP, "bob").call(f"naïve \u2028 {number}")
        runtime.session(SHOP, "cat").call("refund")
        runtime.session(SHOP, "cat").submit("queued")
    return path


@pytest.fixture
def store(original, tmp_path):
    """`ann` has an attachment, `bob` a checkpoint, and `cat` a suspended and a queued turn."""
    return shutil.copy(original, tmp_path / "shop.db")


@pytest.fixture
def file(store):
    Operations(store).backup(file := store.with_name("backup.jsonl.gz"))
    return file


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.db"


@pytest.fixture
def perdure(tmp_path, monkeypatch, capsys):
    """The command, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["perdure", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        if isinstance(code := exited.value.code, str):
            code, err = 1, err + code
        return SimpleNamespace(status=code, out=out, err=err)

    return run
