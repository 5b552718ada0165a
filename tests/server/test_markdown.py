import pytest

from perdure.server import markdown
from tests.server.client import ok, refusal

DOCUMENT = """\
# Título 😀

A *paragraph*
#hashtag on its second line

1. one

2. two
   - nested

```py
x = 1

y = 2
```

Heading
=======
| a | b |
|---|--:|
| 1 | 2 |

    indented

    code

> quoted
lazily

---

The end.
"""


def parse(text):
    return markdown.parse_all([text]).trees[0]


def walk(nodes):
    for node in nodes:
        yield node
        if isinstance(node, dict):
            yield from walk(node["children"])


def elements(text, tag):
    return [n for n in walk(parse(text).nodes) if isinstance(n, dict) and n["tag"] == tag]


def words(nodes):
    return "".join(node for node in walk(nodes) if isinstance(node, str))


def node(tag, *children, **attributes):
    return {"tag": tag, "children": list(children), **attributes}


def test_the_route_gives_a_tree_for_each_text(http):
    texts = ["**a** ~~b~~ `c`\nd\n\n3. e\n", "", "x" * (markdown.MAX_TEXT_CHARS + 1)]
    first, empty, long = ok(http.post("api/markdown", json={"texts": texts}))["trees"]
    assert first == {
        "nodes": [
            node("p", node("strong", "a"), " ", node("s", "b"), " ", node("code", "c"), "\nd"),
            node("ol", node("li", node("p", "e")), start=3),
        ],
        "settledNodes": 1,
        "settledLength": texts[0].index("3."),
    }
    assert (empty["nodes"], long) == ([], None)


@pytest.mark.parametrize(
    "texts", [["a"] * (markdown.MAX_TEXTS + 1), ["a" * markdown.MAX_BATCH_CHARS, "a"]]
)
def test_too_large_a_batch_is_refused(http, texts):
    status, error = refusal(http.post("api/markdown", json={"texts": texts}))
    assert status == 400
    assert "at most 200 texts" in error


def test_the_route_needs_the_token(connect):
    assert connect("/locked").post("api/markdown", json={"texts": ["a"]}).status_code == 401


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("step", [1, 7])
def test_what_is_settled_never_changes(line_end, step):
    text = DOCUMENT.replace("\n", line_end)
    settled, units = [], 0
    for end in range(1, len(text) + step, step):
        tail = text[:end].encode("utf-16-le")[2 * units :].decode("utf-16-le")
        tree = parse(tail)
        assert settled + tree.nodes == parse(text[:end]).nodes
        settled += tree.nodes[: tree.settledNodes]
        units += tree.settledLength
    assert settled == parse(text).nodes[:-1]


def test_html_is_text():
    text = "<script>alert(1)</script> <img src=x onerror=alert(1)>"
    assert parse(text).nodes == [node("p", text)]


@pytest.mark.parametrize(
    "address",
    ["javascript:alert(1)", "JaVa&#x73;cript:x", "data:text/html,x", "//a.example", "api/sessions"],
)
def test_an_unsafe_link_is_only_its_label(address):
    assert parse(f"[label]({address})").nodes == [node("p", node("span", "label"))]


@pytest.mark.parametrize(
    ("text", "href", "label"),
    [
        ("[a](HTTP://a.example)", "HTTP://a.example", "a"),
        ("<me@a.example>", "mailto:me@a.example", "me@a.example"),
        ("![a chart](https://a.example/c.png)", "https://a.example/c.png", "a chart"),
        ("![](https://a.example/c.png)", "https://a.example/c.png", "https://a.example/c.png"),
        ("[![in](https://a.example/c.png)](https://b.example)", "https://b.example", "in"),
        ("(see https://a.example/x?y=1).", "https://a.example/x?y=1", "https://a.example/x?y=1"),
        ("见https://a.example。", "https://a.example", "https://a.example"),
    ],
)
def test_links_and_images_become_one_link(text, href, label):
    assert [(a["href"], words(a["children"])) for a in elements(text, "a")] == [(href, label)]


def test_cells_are_aligned():
    cells = elements("|a|b|\n|-|-:|\n|1|2|", "td")
    assert cells == [node("td", "1"), node("td", "2", align="right")]


@pytest.mark.parametrize("language", sorted(markdown._LANGUAGES))
def test_highlighting_keeps_the_code_as_it_is(language):
    code = '\n+ if x = "s" # 1\n\t<a b="c"> { "k": 2 }\n\n'
    [block] = elements(f"```{language}\n{code}\n```", "pre")
    assert words(block["children"]) == code
    assert any(isinstance(child, dict) for child in block["children"])


@pytest.mark.parametrize(
    ("language", "code"),
    [("cobol", "IF A"), ("py", "if a: 1\n" * 1300 + "b"), ("py", "if " * 101)],
    ids=["uncommon", "long", "wide"],
)
def test_other_code_is_not_highlighted(language, code):
    assert parse(f"```{language}\n{code}\n```").nodes == [node("pre", code, language=language)]


@pytest.mark.parametrize("opening", ["> ", "- ", "**a *", "![a"])
def test_nesting_loses_no_text_at_any_depth(opening):
    closing = {"**a *": "* a**", "![a": "](https://a.example)"}.get(opening, "")
    trees = [parse(f"{opening * depth}core{closing * depth}") for depth in [*range(1, 40), 2000]]
    assert trees[0] is not None
    assert all(tree is None or "core" in words(tree.nodes) for tree in trees)


@pytest.mark.parametrize(
    "text",
    [
        f"[a]: https://a.example/{'x' * 1900}\n\n" + "[a] " * 200,
        "|a" * 200 + "\n" + "|-" * 200 + "\n|" * 200,
    ],
    ids=["references", "cells"],
)
def test_a_small_text_cannot_make_a_huge_tree(text):
    assert parse(text) is None


def test_a_text_that_takes_too_long_stays_plain(monkeypatch):
    monkeypatch.setattr(markdown, "TEXT_SECONDS", 0.05)
    slow, quick = markdown.parse_all(["![" * 50_000, "fine"]).trees
    assert (slow, quick.nodes) == (None, [node("p", "fine")])


def test_half_a_surrogate_pair_is_replaced():
    assert parse("a\ud83d").nodes == [node("p", "a\ufffd")]
