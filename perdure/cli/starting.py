"""`perdure init`."""

import shlex
from pathlib import Path

from perdure.actors.errors import InputError
from perdure.harness.documents import find

STARTER = Path(__file__).with_name("starter")


def write_starter(folder: Path) -> None:
    for source in sorted(each for each in STARTER.rglob("*") if each.is_file()):
        target = folder
        try:
            for part in source.relative_to(STARTER).as_posix().removesuffix(".txt").split("/"):
                target = find(target, part) or target / part
            if not (kept := target.exists() or target.is_symlink()):
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(source.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot write {target}: {error.strerror}.") from None
        print("kept " if kept else "wrote", target)
    print(f"\nNext: perdure chat {shlex.quote(str(folder / 'app.py'))} --model openai:gpt-4.1-mini")
