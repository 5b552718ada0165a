"""Markdown as a tree of plain data, which the page builds without ever parsing markup.

The route keeps no state. While a reply streams, the page sends only its unsettled tail.
"""

import asyncio
import math
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from fastapi import APIRouter, Response
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from pydantic import BaseModel
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, Operator, String

from perdure.actors.errors import InputError

MAX_TEXTS = 200
MAX_BATCH_CHARS = 400_000
MAX_TEXT_CHARS = 100_000
MAX_DEPTH = 24
MAX_ELEMENTS = 20_000
MAX_LINK_CHARS = 2_000
MAX_LINK_CHARS_IN_TEXT = 200_000  # a reference repeats its address at every use
# One regular expression holds the GIL for as long as it runs, so what a lexer sees is small.
MAX_HIGHLIGHTED_CHARS = 10_000
MAX_HIGHLIGHTED_LINE_CHARS = 300
# Processor time, so that a busy machine renders what an idle one does.
TEXT_SECONDS = 1.0
BATCH_SECONDS = 4.0

_LANGUAGES = {
    "bash": ("sh", "shell", "zsh"),
    "c": ("h",),
    "cpp": ("c++",),
    "css": (),
    "diff": ("patch",),
    "go": ("golang",),
    "html": (),
    "java": (),
    "javascript": ("js", "jsx", "mjs"),
    "json": ("jsonl",),
    "python": ("py", "python3"),
    "rust": ("rs",),
    "sql": (),
    "toml": (),
    "typescript": ("ts", "tsx"),
    "xml": ("svg",),
    "yaml": ("yml",),
}
_LEXER_NAMES = {alias: name for name, others in _LANGUAGES.items() for alias in (name, *others)}
_COLOURS = {
    "comment": (Comment, Generic.Subheading),
    "keyword": (Keyword, Operator.Word),
    "string": (String,),
    "number": (Number, Name.Constant, Name.Attribute),
    "name": (Name.Function, Name.Class, Name.Builtin, Name.Decorator, Name.Tag),
    "inserted": (Generic.Inserted,),
    "deleted": (Generic.Deleted,),
}
_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE | re.ASCII)
_BARE_LINK = re.compile(r"https?://[\w\-.~:/?#@!$&*+,;=%()]+", re.ASCII)
_LINE_END = re.compile(r"\r\n?|\n")

Node = str | dict[str, Any]


class Texts(BaseModel):
    texts: list[str]


class Tree(BaseModel):
    nodes: list[Node]
    """Text, or `{tag, children}` with one of `href`, `start`, `align`, `language`, `colour`."""
    settledNodes: int
    """How many of the nodes no further text can change, but for a late link reference."""
    settledLength: int
    """How much of the text they stand for, in UTF-16 units as JavaScript counts."""


class Trees(BaseModel):
    trees: list[Tree | None]
    """One for each text. Null for a text past a bound, which is to be shown as it is."""


router = APIRouter()
# Few, because each competes with the event loop for the GIL.
_threads = ThreadPoolExecutor(max_workers=2, thread_name_prefix="perdure-markdown")


@router.post("/markdown", response_model=Trees)
async def parse_markdown(body: Texts) -> Response:
    """Parse Markdown for the page. Nothing is stored."""
    if len(body.texts) > MAX_TEXTS or sum(map(len, body.texts)) > MAX_BATCH_CHARS:
        raise InputError(
            f"Send at most {MAX_TEXTS} texts, with {MAX_BATCH_CHARS:,} characters in all."
        )
    reply = await asyncio.wrap_future(
        _threads.submit(lambda: parse_all(body.texts).model_dump_json())
    )
    return Response(reply, media_type="application/json")


def parse_all(texts: Sequence[str]) -> Trees:
    end = time.thread_time() + BATCH_SECONDS
    return Trees(
        trees=[_parse(text, min(time.thread_time() + TEXT_SECONDS, end)) for text in texts]
    )


def _parse(text: str, deadline: float) -> Tree | None:
    if len(text) > MAX_TEXT_CHARS or time.thread_time() > deadline:
        return None
    # Half a surrogate pair cannot be encoded. Its replacement keeps the offsets.
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    builder = _Builder(deadline)
    try:
        tokens = _parser().parse(text, {"deadline": deadline})
        builder.add(tokens)
    except _PastBoundError:
        return None
    nodes, length = _settled(text, tokens)
    return Tree(nodes=builder.nodes, settledNodes=nodes, settledLength=length)


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return True  # the builder keeps the label of a link that it refuses, not its source


@cache
def _parser() -> MarkdownIt:
    # The parser silently drops what is nested past its own limit, so ours must come first.
    options = {"html": False, "maxNesting": MAX_DEPTH + 2}
    parser = _Parser("commonmark", options).enable(["table", "strikethrough"])
    parser.inline.ruler.before("text", "deadline", _check_deadline)
    # Rules are compiled on first use, which two threads must not do at once.
    parser.parse("*warm*", {"deadline": math.inf})
    return parser


def _check_deadline(state: StateInline, silent: bool) -> bool:
    """A rule that matches nothing. A run of brackets costs far more than prose."""
    if time.thread_time() > state.env["deadline"]:
        raise _PastBoundError
    return False


def _settled(text: str, tokens: Sequence[Token]) -> tuple[int, int]:
    """The count and length of the blocks before the last one that has surely begun.

    That takes a blank line and then a whole line: "2" may yet become an item of the list above.
    """
    starts = [0, *(match.end() for match in _LINE_END.finditer(text))]
    lines = [token.map[0] for token in tokens if token.level == 0 and token.map]
    for index in reversed(range(1, len(lines))):
        line = lines[index]
        if line + 1 < len(starts) and not text[starts[line - 1] : starts[line]].strip(" \t\r\n"):
            return index, len(text[: starts[line]].encode("utf-16-le")) // 2
    return 0, 0


class _PastBoundError(Exception):
    pass


class _Builder:
    def __init__(self, deadline: float) -> None:
        self.nodes: list[Node] = []
        self._open = [self.nodes]
        self._deadline = deadline
        self._elements = self._link_chars = self._links_open = 0

    def add(self, tokens: Sequence[Token]) -> None:
        for token in tokens:
            match token.type:
                case "inline":
                    self.add(token.children or ())
                case "text" | "text_special":
                    self._prose(token.content)
                case "softbreak" | "hardbreak":
                    _append(self._open[-1], "\n")
                case "code_inline":
                    self._leaf("code", [token.content])
                case "fence" | "code_block":
                    self._code(token)
                case "hr":
                    self._leaf("hr", [])
                case "image":  # never loaded: its address could carry the conversation away
                    self._open_link(str(token.attrs["src"]))
                    self.add(token.children or ())
                    if not self._open[-1]:
                        _append(self._open[-1], str(token.attrs["src"])[:MAX_LINK_CHARS])
                    self._close_link()
                case "link_open":
                    self._open_link(str(token.attrs["href"]))
                case "link_close":
                    self._close_link()
                case _ if token.nesting == 1:
                    self._enter(token.tag, **_attributes(token))
                case _:
                    self._open.pop()

    def _enter(self, tag: str, **attributes: object) -> None:
        self._elements += 1
        if len(self._open) > MAX_DEPTH or self._elements > MAX_ELEMENTS:
            raise _PastBoundError
        children: list[Node] = []
        self._open[-1].append({"tag": tag, **attributes, "children": children})
        self._open.append(children)

    def _leaf(self, tag: str, children: list[Node], **attributes: object) -> None:
        self._enter(tag, **attributes)
        self._open.pop().extend(children)

    def _open_link(self, href: str) -> None:
        self._link_chars += len(href)
        if self._link_chars > MAX_LINK_CHARS_IN_TEXT:
            raise _PastBoundError
        if _SAFE_LINK.match(href) and len(href) <= MAX_LINK_CHARS and not self._links_open:
            self._enter("a", href=href)
        else:
            self._enter("span")
        self._links_open += 1

    def _close_link(self) -> None:
        self._links_open -= 1
        self._open.pop()

    def _prose(self, text: str) -> None:
        done = 0
        for start, address in () if self._links_open else _bare_links(text):
            _append(self._open[-1], text[done:start])
            self._open_link(address)
            _append(self._open[-1], address)
            self._close_link()
            done = start + len(address)
        _append(self._open[-1], text[done:])

    def _code(self, token: Token) -> None:
        language = "".join(token.info.split()[:1])[:24]
        code = token.content.removesuffix("\n")
        self._leaf("pre", _highlight(code, language, self._deadline) or [code], language=language)


def _attributes(token: Token) -> dict[str, object]:
    if "start" in token.attrs:
        return {"start": token.attrs["start"]}
    if "style" in token.attrs:
        return {"align": str(token.attrs["style"]).removeprefix("text-align:")}
    return {}


def _append(nodes: list[Node], text: str) -> None:
    if nodes and isinstance(nodes[-1], str):
        nodes[-1] += text
    elif text:
        nodes.append(text)


def _bare_links(text: str) -> Iterator[tuple[int, str]]:
    for match in _BARE_LINK.finditer(text):
        # The sentence's own punctuation is not part of the address.
        address = match[0].rstrip(".,;:!?*" if "(" in match[0] else ".,;:!?*)")
        yield match.start(), address


@cache
def _lexer(name: str) -> Lexer:
    return get_lexer_by_name(name, stripnl=False)


def _highlight(code: str, language: str, deadline: float) -> list[Node] | None:
    name = _LEXER_NAMES.get(language.lower())
    if name is None or len(code) > MAX_HIGHLIGHTED_CHARS:
        return None
    if max(map(len, code.split("\n"))) > MAX_HIGHLIGHTED_LINE_CHARS:
        return None
    runs: list[tuple[str | None, str]] = []
    for kind, text in _lexer(name).get_tokens(code + "\n"):
        if time.thread_time() > deadline:
            return None
        colour = _colour(kind)
        if runs and runs[-1][0] == colour:
            text = runs.pop()[1] + text
        runs.append((colour, text))
    if "".join(text for _, text in runs) != code + "\n":
        return None  # what is copied must be what the model wrote
    runs[-1] = (runs[-1][0], runs[-1][1][:-1])
    return [
        {"tag": "span", "colour": colour, "children": [text]} if colour else text
        for colour, text in runs
        if text
    ]


@cache
def _colour(kind: Any) -> str | None:
    matches = (name for name, kinds in _COLOURS.items() if any(kind in each for each in kinds))
    return next(matches, None)
