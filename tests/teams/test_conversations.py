"""Agents that share one conversation: a hub, and handoffs."""

import threading

import pytest

from perdure import ConfigurationError, InputError, TurnFailedError
from perdure.hooks import PostReasoning, hook
from perdure.teams import Graph, MsgHub, Scope, Workflow, transfer_to
from perdure.testing import LocalRuntime, ToolCall
from tests.teams.cast import agent, crashing, heard


def counter(name):
    return agent(name, lambda messages: str(1 + sum(m.role == "assistant" for m in messages)))


ANN, BOB, CY = map(counter, ("ann", "bob", "cy"))
HUB = MsgHub("room", [ANN, BOB], guests=[CY], announcements=["Be kind"])


def test_each_member_observes_each_message_once_and_in_order_across_any_crash():
    for runtime in crashing(HUB):
        room = runtime.session(HUB, "1")

        assert [room.call("Hi").text, room.call("@Bob, more").text] == [
            "ann: 1\n\nbob: 1",
            "bob: 2",
        ]
        assert heard(runtime, ANN) == [["Be kind", "Hi", "bob: 1", "@Bob, more", "bob: 2"]]
        assert heard(runtime, BOB) == [["Be kind", "Hi", "ann: 1", "@Bob, more"]]


def test_joining_leaving_and_broadcasting_by_hand():
    with LocalRuntime([HUB]) as runtime:
        room = runtime.session(HUB, "1")
        room.call("Hi")
        for event in (
            HUB.broadcast("early"),
            HUB.join(CY),
            HUB.leave(BOB),
            HUB.auto_broadcast(False),
        ):
            room.emit(event)
        room.emit(HUB.broadcast("psst", speaker=ANN))

        assert room.call("Again").text == "ann: 2\n\ncy: 1"
        assert heard(runtime, ANN) == [["Be kind", "Hi", "bob: 1", "early", "Again"]]
        assert heard(runtime, BOB) == [["Be kind", "Hi", "ann: 1"]]
        assert heard(runtime, CY) == [["ann: psst", "Again"]]
        assert room.state(HUB.scope)["participants"] == ["ann", "cy"]
        with pytest.raises(InputError, match="guests="):
            HUB.join("dee")


def test_a_broadcast_and_a_join_that_overtake_a_reply_lose_and_repeat_nothing():
    planned, overtaken = threading.Event(), threading.Event()

    @hook(PostReasoning)
    def hold_back_bobs_call(event):
        if "ask_bob" in [call.name for call in event.reply.tool_calls]:
            planned.set()
            overtaken.wait(10)

    hub = MsgHub("room", [ANN, BOB], guests=[CY], hooks=[hold_back_bobs_call])
    with LocalRuntime([hub]) as runtime:
        turn = (room := runtime.session(hub, "1")).submit("Hi")
        assert planned.wait(10)
        room.emit(hub.broadcast("News"))
        room.emit(hub.join(CY))
        overtaken.set()
        turn.wait()

        assert heard(runtime, BOB) == [["Hi", "ann: 1", "News"]]
        assert heard(runtime, CY) == [["bob: 1"]]


def test_restoring_a_room_tells_nobody_anything_twice():
    with LocalRuntime([HUB]) as runtime:
        (room := runtime.session(HUB, "1")).call("Hi")
        room.emit(HUB.restore(room.state(HUB.scope)))
        room.call("@ann More")

        assert heard(runtime, ANN) == [["Be kind", "Hi", "bob: 1", "@ann More"]]
        with pytest.raises(InputError, match="participants"):
            HUB.restore(Scope())


def desk(name, other, keeps):
    def reply(messages):
        asked = next(m.text for m in reversed(messages) if m.role == "user" and ": " not in m.text)
        return (
            f"{name} helps"
            if keeps in asked
            else ToolCall(f"transfer_to_{other}", {"reason": "yours"})
        )

    return agent(name, reply, capabilities=[transfer_to(other)])


SALES, SUPPORT = desk("sales", "support", "buy"), desk("support", "sales", "broken")
DESK = Workflow("desk", Graph(SALES, SUPPORT, max_hops=3))


def test_the_active_agent_persists_across_turns_and_any_crash():
    for runtime in crashing(DESK):
        chat = runtime.session(DESK, "ann")

        assert [chat.call(each).text for each in ("broken", "still broken")] == [
            "support helps"
        ] * 2
        assert chat.state(DESK.scope)["active_agent"] == "support"
        assert heard(runtime, SALES) == [["broken"]]
        assert heard(runtime, SUPPORT) == [
            ["broken", "sales: Transferred to support: yours", "still broken"]
        ]


def test_agents_that_keep_handing_over_meet_the_hop_limit():
    with LocalRuntime([DESK]) as runtime, pytest.raises(TurnFailedError) as raised:
        runtime.call(DESK, "neither")

    assert raised.value.outcome.reason == "MAX_HOPS"


def test_edges_lead_on_while_their_condition_says_so():
    edges = {"ann": "bob", "bob": lambda scope: "ann" if scope.context[-1].text == "1" else None}
    workflow = Workflow("flow", Graph(ANN, BOB, edges=edges))
    for runtime in crashing(workflow):
        assert runtime.session(workflow, "1").call("Hi").text == "2"
        assert heard(runtime, BOB) == [["Hi", "ann: 1", "ann: 2"]]


@pytest.mark.parametrize(
    "define",
    [
        lambda: Graph(SALES),
        lambda: Graph(ANN, edges={"ann": "bob"}),
        Graph,
        lambda: MsgHub("a", []),
    ],
)
def test_a_wrong_team_is_refused_when_it_is_defined(define):
    with pytest.raises(ConfigurationError):
        define()
