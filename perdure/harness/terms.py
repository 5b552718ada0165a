"""Text as search terms. Scripts without spaces go by pairs of characters, and by single ones."""

import re
import unicodedata
from collections.abc import Iterator
from itertools import pairwise

QUERY_CHARS = 10_000
QUERY_TERMS = 64

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, whose particles are joined to their words.
_UNSPACED = re.compile(
    "([\u0e01-\u0eff\u1000-\u109f\u1780-\u17d3\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af]+)"
)
_FILLER_WORDS = re.compile(
    "a|about|an|and|are|as|at|be|by|did|do|does|for|from|had|has|have|how|i|in|is|it|me|my|of|on|"
    "or|our|s|that|the|this|to|was|we|were|what|when|where|which|who|why|with|you|your"
)
_FILLER_CHARS = re.compile("[我你他她它们的了是在有和叫吗呢吧什么哪谁]+")


def indexed(line: str) -> str:
    """For a tokenizer that splits at spaces and punctuation."""
    return _UNSPACED.sub(lambda run: f" {' '.join([*_pairs(run[0]), *run[0]])} ", _folded(line))


def sought(query: str) -> list[str]:
    """Each holds only letters, digits and marks, so none can be read as an operator in quotes."""
    letters = (c if unicodedata.category(c)[0] in "LNM" else " " for c in _folded(query))
    words = _UNSPACED.sub(r" \1 ", "".join(letters)).split()
    terms = list(dict.fromkeys(term for word in words for term in _terms(word)))
    telling = [t for t in terms if not (_FILLER_WORDS.fullmatch(t) or _FILLER_CHARS.fullmatch(t))]
    return (telling or terms)[:QUERY_TERMS]


def _terms(word: str) -> Iterator[str]:
    if len(word) == 1 or not _UNSPACED.match(word):
        yield word
        return
    yield from _pairs(word)
    if len(word) > 2:
        # What stands alone between fillers is a word of one character, as in 我的猫叫什么.
        yield from (each for each in _FILLER_CHARS.split(word) if len(each) == 1)


def _pairs(run: str) -> Iterator[str]:
    return map("".join, pairwise(run))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
