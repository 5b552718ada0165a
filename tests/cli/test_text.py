import random

import pytest
from rich.cells import cell_len

from perdure.cli.layout import Layout
from perdure.cli.text import clean, crop, displayable, wrap
from tests.cli.terminal import controls

PIECES = ["a", "word", " ", "  ", "\n", "\r\n", "\r", "\t", "漢字", "e\u0301", "🙂", "x" * 30]


def test_no_control_character_survives_cleaning():
    assert not controls(clean("".join(map(chr, range(0x100)))))
    assert clean("a\r\nb\rc\td\x1b") == "a\nb␍c\td␛"


def test_rows_break_between_words():
    assert [row.text for row in wrap("one two three\n\n  four", 9)] == [
        "one two",
        "three",
        "",
        "  four",
    ]
    assert crop("漢字かな", 6) == "漢字…"


@pytest.mark.parametrize("width", [2, 7, 20])
def test_rows_fit_lose_nothing_and_are_final_once_another_follows(width):
    choices = random.Random(width).choices
    for _ in range(40):
        text = "".join(choices(PIECES, k=25))
        whole = list(wrap(displayable(text, width), width))
        assert all(cell_len(row.text) <= width for row in whole), repr(text)
        assert "".join(clean(text.rstrip()).split()) == "".join(
            "".join(row.text for row in whole).split()
        )
        for end in range(len(text)):
            final = list(wrap(displayable(text[:end], width), width))[:-1]
            assert final == whole[: len(final)], repr(text[:end])


def test_brief_output_says_how_much_it_leaves_out():
    def rows(count, brief):
        block = Layout(80, brief=brief).block("\n".join("x" * count), brief_rows=2)
        return [line.plain for line in block]

    assert rows(3, brief=True) == ["x"] * 3
    assert rows(4, brief=True) == ["x", "x", "… 3 more characters"]
    assert rows(4, brief=False) == ["x"] * 4
