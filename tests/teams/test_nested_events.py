"""One stream of a session and its descendants."""

from collections import defaultdict

import pytest

from perdure import InputError
from perdure.testing import LocalRuntime
from tests.teams.cast import echo, using
from tests.teams.test_sub_agents import family, refund

PLANNER = using("planner", echo("executor").as_tool(), echo("exec").as_tool())
LEAD = using("lead", PLANNER.as_tool(), echo("critic").as_tool())


@pytest.fixture(scope="module")
def streamed():
    with LocalRuntime([LEAD]) as runtime:
        chat = runtime.session(LEAD, "a/exec")
        yield chat, [*chat.stream("Hi"), *chat.stream("Again")]


def by_log(events):
    logs = defaultdict(list)
    for each in events:
        logs[each.event_id.partition(":")[0]].append(each.seq)
    return logs


def test_each_event_says_where_it_is_from_and_precedes_its_parents_result(streamed):
    _, events = streamed
    sources = {(each.source.depth, each.source.path) for each in events if each.source}

    assert sources == {
        (1, "a/exec/planner"),
        (1, "a/exec/critic"),
        (2, "a/exec/planner/executor"),
        (2, "a/exec/planner/exec"),
    }
    results = {e.payload["toolCallId"]: n for n, e in enumerate(events) if e.type == "tool/result"}
    assert all(n < results[e.source.call_id] for n, e in enumerate(events) if e.source)
    assert sum(each.type == "turn/completed" for each in events) == 10


def test_the_stored_log_gives_the_same_events(streamed):
    chat, events = streamed

    assert by_log(list(chat.events())[1:]) == by_log(events)


def test_any_events_cursor_goes_on_without_a_gap_or_a_repeat(streamed):
    chat, events = streamed
    for at, event in enumerate(events):
        assert by_log(chat.events(event.cursor)) == by_log(events[at + 1 :])


def test_filters_match_whole_segments(streamed):
    chat, _ = streamed

    def agents(**filters):
        return {each.source and each.source.agent for each in chat.events(**filters)}

    assert agents(depth=0) == {None}
    assert agents(depth=1) == {None, "planner", "critic"}
    assert agents(path="exec") == agents(path="planner/exec") == {"exec"}
    assert agents(path="planner") == {"planner", "executor", "exec"}
    assert {each.type for each in chat.events(types="model/chunk")} == {"model/chunk"}


@pytest.mark.parametrize("branch", ["~2.0", "~99999.1", "~x"])
def test_a_cursor_that_names_no_child_is_refused(streamed, branch):
    chat, events = streamed

    with pytest.raises(InputError, match="not a cursor"):
        list(chat.events(events[3].cursor + branch))


def test_a_stream_pauses_with_a_descendant_and_goes_on_with_the_answer():
    lead = family(refund)
    with LocalRuntime([lead]) as runtime:
        chat = runtime.session(lead, "ann")
        before = list(chat.stream("Hi"))
        snapshot = chat.snapshot()
        after = list(chat.respond(snapshot.pending[0].request_id, True).events())

        assert [e.type for e in before].count("turn/suspended") == 3
        assert by_log(before + after) == by_log(list(chat.events())[1:])
        assert by_log(chat.events(before[-1].cursor)) == by_log(after)
        assert any(e.type == "turn/start" for e in chat.events(snapshot.cursor, path="executor"))
