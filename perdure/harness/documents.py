"""Text files as people save them, and their text in a prompt."""

import re
from bisect import bisect
from pathlib import Path

from perdure.actors.errors import InputError

FILE_BYTES = 16 * 2**20


def read_text(path: Path) -> str:
    """With LF for every line end, and no BOM."""
    with path.open("rb") as file:
        data = file.read(FILE_BYTES + 1)
    return as_lines(decoded(data, path.name))


def decoded(data: bytes, name: str) -> str:
    if len(data) > FILE_BYTES:
        raise InputError(f"{name} is larger than {FILE_BYTES // 2**20} MiB. Split it.")
    try:
        if "\0" not in (text := data.decode()):  # UTF-16 without a BOM is full of them
            return text
    except UnicodeDecodeError:
        pass
    raise InputError(f"{name} is not UTF-8 text. If it is text, save it as UTF-8.")


def as_lines(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def find(folder: Path, name: str) -> Path | None:
    """The entry with this name in any letter case."""
    entries = folder.iterdir() if folder.is_dir() else ()
    found = sorted(each for each in entries if each.name.casefold() == name.casefold())
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def tokens_in(text: str) -> int:
    """An estimate: a token is about four letters of English, or one character of Chinese."""
    wide = (len(text.encode()) - len(text)) // 2
    return wide + (len(text) - wide + 3) // 4


def first_tokens(text: str, most: int) -> str:
    """The start of the text, in whole lines if that leaves any."""
    if tokens_in(text) <= most:
        return text
    end = bisect(range(min(len(text), 4 * most) + 1), most, key=lambda n: tokens_in(text[:n])) - 1
    return text[: text.rfind("\n", 0, end) + 1 or end]


def tagged(name: str, text: str) -> str:
    """A section of a prompt, which its text cannot close."""
    inner = re.sub(rf"<(?=\s*/?\s*{name}\b)", "&lt;", text.strip(), flags=re.IGNORECASE)
    return f"<{name}>\n{inner}\n</{name}>"
