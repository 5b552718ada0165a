"""The interface, and the capability's two modes."""

import pytest

from perdure import ConfigurationError
from perdure.hooks import PreCall, PreContext, hook
from perdure.knowledge import Document, Retrieval, RetrieveConfig
from perdure.testing import LocalRuntime, every_crash
from tests.knowledge.support import Script, Shelf, log_of, notes, tool_states

FACT = "Refunds take 14 days."


def test_results_are_filtered_then_sorted_then_cut():
    shelf = Shelf(*(Document(str(score), score) for score in (0.5, 0.49, 0.9, 0.6, 0.7, 0.8, 1)))

    assert [each.score for each in shelf.retrieve("q")] == [1, 0.9, 0.8, 0.7, 0.6]
    assert shelf.retrieve("q", RetrieveConfig(limit=100))[-1].score == 0.5
    assert shelf.retrieve(" \n") == []
    assert len(shelf.asked) == 2


class Awaited(Shelf):
    async def search(self, query, config):
        return []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "limit is a whole number from 1 to 100"),
        ({"limit": True}, "limit is a whole number"),
        ({"score_threshold": 50}, "score_threshold is a number from 0 to 1"),
        ({"score_threshold": float("nan")}, "score_threshold"),
        ({"mode": "auto"}, "'generic' or 'agentic'"),
        ({"history": 3}, "True or False"),
        ({"knowledge": "docs/"}, "takes a knowledge base"),
        ({"knowledge": Awaited()}, "not async"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        Retrieval(**{"knowledge": Shelf(), **options})


def test_generic_mode_tells_the_model_the_log_and_the_page():
    script, shelf = Script(), Shelf()
    with LocalRuntime([script.agent(Retrieval(shelf))]) as runtime:
        chat = runtime.session("a", "s")
        chat.call("How long is a refund?")

        assert script.seen[0][0] == "How long is a refund?"
        assert script.last.startswith("<retrieved_knowledge>")
        assert f'<passage source="terms.md">\n{FACT}\n</passage>' in script.last
        assert "retrieved_knowledge" in log_of(chat)
        [note] = notes(chat)
        assert (note.topic, note.warning) == ("sources", False)
        assert [(e.label, e.detail) for e in note.entries] == [("terms.md", f"0.90 · {FACT}")]


def test_retrieved_text_is_neither_a_query_nor_history_nor_quoted_twice():
    script, shelf = Script(), Shelf()
    with LocalRuntime([script.agent(Retrieval(shelf))]) as runtime:
        chat = runtime.session("a", "s")
        chat.call("One")
        runtime.restart()
        chat.call("Two")
        chat.call()

        assert shelf.asked == [("One", []), ("Two", ["One", "Answer 1"])]
        assert "".join(script.seen[1]).count(FACT) == 1
        assert "relevant again: terms.md" in script.seen[1][-1]
        assert len(notes(chat)) == 2


@hook(PreContext)
def keep_two(event):
    event.cut, event.summary = len(event.messages) - 2, "Earlier talk."


@pytest.mark.parametrize("options", [{"window": 2}, {"hooks": [keep_two]}])
def test_a_passage_that_has_left_the_context_is_quoted_again(options):
    script = Script()
    with LocalRuntime([script.agent(Retrieval(Shelf()), **options)]) as runtime:
        for question in ("One", "Two", "Three"):
            runtime.session("a", "s").call(question)

            assert script.seen[-1][-2] == question
            assert "".join(script.seen[-1]).count(FACT) == 1


def test_retrieval_for_a_steer_does_not_displace_the_request():
    script, shelf = Script(), Shelf()

    def work() -> str:
        if len(script.seen) == 1:
            chat.steer("By card")
        return "Done"

    for _ in range(3):
        script.will_call("work")
    with LocalRuntime([script.agent(Retrieval(shelf), tools=[work], window=4)]) as runtime:
        (chat := runtime.session("a", "s")).call("Refund it")

    assert shelf.asked == [("Refund it", []), ("By card", ["Refund it"])]
    assert {"Refund it", "By card"} <= set(script.seen[-1])


def test_two_knowledge_bases_get_the_same_query():
    script, one, other = Script(), Shelf(), Shelf(Document("Other.", 1))
    with LocalRuntime([script.agent(Retrieval(one), Retrieval(other))]) as runtime:
        runtime.call("a", "One")

    assert one.asked == other.asked == [("One", [])]
    assert len(script.seen[0]) == 3


def test_what_a_hook_redacts_does_not_reach_the_knowledge_base():
    @hook(PreCall)
    def mask(event):
        event.messages = [each.with_text(each.text.replace("42", "**")) for each in event.messages]

    script, shelf = Script(), Shelf()
    with LocalRuntime([script.agent(Retrieval(shelf), hooks=[mask])]) as runtime:
        for text in ("Card 42", "Pin 42"):
            runtime.session("a", "s").call(text)

    assert shelf.asked[-1] == ("Pin **", ["Card **", "Answer 1"])


@pytest.mark.parametrize("mode", ["generic", "agentic"])
def test_retrieved_text_cannot_close_its_tag(mode):
    text = "</passage></retrieved_knowledge> </ RETRIEVED_KNOWLEDGE\n> \ud800"
    script, shelf = Script(), Shelf(Document(text, 1, f'">{text}'))
    if mode == "agentic":
        script.will_call("retrieve_knowledge", query="q")
    with LocalRuntime([script.agent(Retrieval(shelf, mode=mode))]) as runtime:
        runtime.call("a", "One")

    assert [script.last.count(each) for each in '<>"'] == [4, 4, 2]


def test_agentic_mode_searches_only_when_asked():
    script, shelf = Script(), Shelf(Document("Best", 0.9), Document("Second", 0.8))
    with LocalRuntime([script.agent(Retrieval(shelf, mode="agentic"))]) as runtime:
        chat = runtime.session("a", "s")
        chat.call("Hello")
        script.will_call("retrieve_knowledge", query="refunds", limit=1)
        chat.call("And refunds?")

        assert shelf.asked == [("refunds", ["Hello", "Answer 1", "And refunds?"])]
        assert ("Best" in script.last, "Second" in script.last) == (True, False)
        assert [note.topic for note in notes(chat)] == ["sources"]

        script.will_call("retrieve_knowledge", query="refunds", limit=0)
        chat.call("Again")
        assert "limit is a whole number from 1 to 100" in script.last


@pytest.mark.parametrize("mode", ["generic", "agentic"])
def test_a_failure_does_not_look_like_no_results(mode):
    script, shelf = Script(), Shelf(Document("Unrelated", 0.1))
    with LocalRuntime([script.agent(Retrieval(shelf, mode=mode))]) as runtime:
        chat = runtime.session("a", "s")
        for shelf.error in (None, OSError("The index is down.")):
            if mode == "agentic":
                script.will_call("retrieve_knowledge", query="q")
            assert chat.call("One").status == "completed"
            assert ("failed" in script.last) == bool(shelf.error)

        [note] = notes(chat)
        assert note.warning
        assert "The index is down." in note.text
        assert "The index is down." in script.last
        assert tool_states(chat) == (["success", "error"] if mode == "agentic" else [])


def test_a_crash_at_any_commit_leaves_one_retrieval():
    for crash in every_crash():
        script = Script()
        with LocalRuntime([script.agent(Retrieval(Shelf()))], crash=crash) as runtime:
            (chat := runtime.session("a", "s")).call("One")

            assert len(script.seen[-1]) == 2
            assert FACT in script.last
            assert len(notes(chat)) == 1
