"""Reading files, and cutting their text into passages that an embedding model can take."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from markdown_it import MarkdownIt

from perdure.actors.errors import InputError
from perdure.actors.text import describe_error, storable
from perdure.harness.documents import as_lines, read_text, tokens_in

PDF_BYTES = 128 * 2**20
_MARKDOWN = (".md", ".markdown")
SUFFIXES = (".txt", ".text", ".rst", *_MARKDOWN, ".pdf")

_FRONT_MATTER = re.compile(r"---\n(?!\n).*?\n(---|\.\.\.)(\n|$)", re.DOTALL)
_HEADING_CHARS = 120
_BREAKS = ("\n\n", "\n", ". ", "。", " ")


class Section(NamedTuple):
    text: str
    heading: str = ""
    """With those above it."""
    page: int | None = None


def read(path: Path) -> list[Section]:
    suffix = path.suffix.lower()
    try:
        if suffix == ".pdf":
            return _pages(path)
        return sections(read_text(path), markdown=suffix in _MARKDOWN)
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror}.") from None


def sections(text: str, *, markdown: bool) -> list[Section]:
    text = _tidy(text)
    return list(_under_headings(text)) if markdown else [Section(text)]


def cut(whole: Iterable[Section], tokens: int, overlap: int) -> list[Section]:
    """At paragraphs if that will do, then at sentences, then at words."""
    from semantic_text_splitter import TextSplitter

    splitter = TextSplitter.from_callback(tokens_in, tokens, overlap=overlap)
    return [
        each._replace(text=part)
        for each in whole
        for block in _blocks(each.text, 32 * tokens)
        for part in splitter.chunks(block)
    ]


def _blocks(text: str, most: int) -> Iterator[str]:
    """The splitter's work grows with the square of a stretch that has no break."""
    start = 0
    while (end := start + most) < len(text):
        breaks = (text.rfind(each, start + most // 2, end) for each in _BREAKS)
        end = next((at + 1 for at in breaks if at >= 0), end)
        yield text[start:end]
        start = end
    yield text[start:]


def _tidy(text: str) -> str:
    """Without the differences that nobody sees in an editor."""
    text = unicodedata.normalize("NFC", as_lines(storable(text))).replace("\xa0", " ")
    return "\n".join(line.rstrip() for line in text.split("\n")).strip("\n")


def _under_headings(text: str) -> Iterator[Section]:
    if front := _FRONT_MATTER.match(text):  # its last line would make a heading of the others
        yield Section(front[0].strip("-.\n"))
        text = text[front.end() :]
    lines, start = text.split("\n"), 0
    above: dict[int, str] = {}
    tokens = MarkdownIt().disable("inline").parse(text)
    for at, token in enumerate(tokens):
        if token.type == "heading_open" and token.level == 0 and token.map:
            level, body = int(token.tag[1]), "\n".join(lines[start : token.map[0]])
            yield _section(body, above, has_parts=level > max(above, default=0))
            above = {depth: title for depth, title in above.items() if depth < level}
            above[level], start = tokens[at + 1].content, token.map[1]
            if len(above[level]) > _HEADING_CHARS:  # such as a paragraph with a rule under it
                above[level], start = f"{above[level][:_HEADING_CHARS]}…", token.map[0]
    yield _section("\n".join(lines[start:]), above, has_parts=False)


def _section(body: str, above: dict[int, str], *, has_parts: bool) -> Section:
    heading = " > ".join(filter(None, above.values()))
    # A heading with nothing under it would be in no passage.
    return Section(body, heading) if body.strip() or has_parts else Section(heading)


def _pages(path: Path) -> list[Section]:
    from pypdf import PdfReader
    from pypdf.errors import FileNotDecryptedError

    if path.stat().st_size > PDF_BYTES:
        raise InputError(f"{path.name} is larger than {PDF_BYTES // 2**20} MiB. Split it.")
    try:
        texts = [page.extract_text() for page in PdfReader(path).pages]
    except FileNotDecryptedError:
        raise InputError(f"{path.name} needs a password. Save a copy without one.") from None
    except Exception as error:  # a damaged file raises errors of many kinds
        raise InputError(
            f"{path.name} cannot be read as a PDF ({describe_error(error)}). Export it again."
        ) from None
    if not any(each.strip() for each in texts):
        raise InputError(f"{path.name} holds no text. If it is a scan, run OCR on it first.")
    return [Section(_tidy(text), page=number) for number, text in enumerate(texts, 1)]
