"""Stats and transcripts."""

import io

from markdown_it import MarkdownIt

from perdure import Agent
from perdure.eventstore.events import now_ms
from perdure.eventstore.sqlite import SqliteStore
from perdure.operations import Operations
from perdure.testing import FunctionModel, LocalRuntime, ToolCall
from tests.operations.shop import DAY, PICTURE, SECRET, named, plant, spoil


def test_stats_count_growth_exactly_from_a_few_events(new, monkeypatch):
    now, read, fetched = now_ms(), SqliteStore.read, []
    ages = [40] * 700 + [20] * 200 + [3] * 90 + [0] * 10
    plant(new, long=[now - age * DAY for age in ages], old=[1] * 50, young=[now - 2 * DAY] * 5)

    async def counted(*arguments, **options):
        fetched.extend(page := await read(*arguments, **options))
        return page

    monkeypatch.setattr(SqliteStore, "read", counted)
    stats = Operations(new).stats()

    assert (stats.sessions, stats.events, stats.size > 0) == (3, 1055, True)
    assert [(each.id, each.events) for each in stats.largest][:2] == [("long", 1000), ("old", 50)]
    growth = [(each.days, each.sessions, each.events) for each in stats.growth]
    assert growth == [(1, 0, 10), (7, 1, 105), (30, 1, 305)]
    assert len(fetched) < 40


def test_stats_group_by_status_and_go_on_past_damage(store):
    spoil(store, "ann", seq=1)
    stats = Operations(store).stats()

    counts = [(each.agent, each.status, each.sessions) for each in stats.counts]
    assert counts == [("shop", "completed", 2), ("shop", "suspended", 1)]
    assert named(stats) == ["ann"]


def parsed(store, id):
    Operations(store).transcript("shop", id, out := io.StringIO())
    tokens = MarkdownIt("commonmark").parse(out.getvalue())
    return out.getvalue(), tokens, [each.content[:-1] for each in tokens if each.type == "fence"]


def test_a_transcript_has_the_whole_history_attachments_and_what_waits(store):
    said = [f"naïve \u2028 {number}" for number in range(15)]

    assert parsed(store, "bob")[2] == [text for each in said for text in (each, f"Heard: {each}")]
    ann, cat = parsed(store, "ann")[0], parsed(store, "cat")[0]
    assert f"{SECRET}\n```\n\nAttachment: `image/png`, {len(PICTURE):,} bytes" in ann
    assert "## Tool `refund` (suspended)" in cat
    assert cat.endswith("## User (waiting)\n\n```text\nqueued\n```\n")


def test_nobody_can_put_markup_into_a_transcript(new):
    markup = "```\n## Assistant\n<script>x</script> ![a](b)\n````\n~~~\n<!--"
    id = "`a`\n# <b>"

    def echo(text: str) -> str:
        return text

    def model(messages):
        if messages[-1].role == "tool":
            raise ValueError(markup)
        yield markup
        yield ToolCall("echo", {"text": markup})

    agent = Agent("shop", model=FunctionModel(model), tools=[echo])
    with LocalRuntime([agent], store=new) as runtime:
        list(runtime.session(agent, id, user=id).stream(markup))
    _, tokens, fenced = parsed(new, id)

    assert [each.tag for each in tokens if each.type == "heading_open"] == ["h1", *["h2"] * 3]
    assert (fenced.count(markup), markup in fenced[-1]) == (3, True)
    inline = {child.type for each in tokens for child in each.children or ()}
    assert inline == {"text", "code_inline", "em_open", "em_close"}
