"""The stored form of each event. Logs hold these for ever: add to the list, and never edit it."""

import json

import pytest

from perdure.eventstore.errors import DamagedLogError
from perdure.eventstore.events import Entry, Record
from perdure.projections import events as ev
from perdure.projections import family
from perdure.projections.extensions import Note, NoteEntry
from perdure.projections.media import Image, StoredSource
from perdure.projections.messages import Message, Text, Thinking, ToolResult, ToolUse, Usage
from perdure.projections.permissions import Rule

TEXT, TEXT_JSON = Text(text="Grüß dich"), {"type": "text", "text": "Grüß dich"}
USAGE, USAGE_JSON = Usage(input_tokens=7, output_tokens=3), {"inputTokens": 7, "outputTokens": 3}
ARGUMENTS = {"city_name": "Oslo", "day": None}
CALL = ToolUse(id="c1", name="look", input=ARGUMENTS)
CALL_JSON = {"type": "tool_use", "id": "c1", "name": "look", "input": ARGUMENTS}
TRACE = {"parent": f"00-{'a' * 32}-{'b' * 16}-01", "state": "acme=1"}
SAID = Message(id="m1", role="user", content=(TEXT,), timestamp=5)
SAID_JSON = {"content": [TEXT_JSON], "id": "m1", "role": "user", "timestamp": 5}
STEERED = SAID.model_copy(update={"metadata": {"chat_input_kind": "steer"}})
RESULT = ToolResult(id="c1", name="look", output=(TEXT,), state="success")
RESULT_JSON = {
    "type": "tool_result",
    "id": "c1",
    "name": "look",
    "output": [TEXT_JSON],
    "state": "success",
}
IMAGE = Image(source=StoredSource(id="ab", media_type="image/png", size=1))
IMAGE_JSON = {
    "type": "image",
    "source": {"type": "stored", "id": "ab", "media_type": "image/png", "size": 1},
}
ROW = {"label": "Pack", "detail": "Lightly", "state": "todo"}
CHILD = {"tool_call_id": "c1", "agent": "b", "session_id": "perdure:child:1f:h"}
CHILD_JSON = {"toolCallId": "c1", "agent": "b", "sessionId": "perdure:child:1f:h"}

STORED = [
    (
        "session/created",
        ev.SessionCreated(agent="helper", user="alice"),
        {"agent": "helper", "user": "alice"},
    ),
    (
        "session/forked",
        ev.SessionForked(source="chat", source_log="0f"),
        {"source": "chat", "sourceLog": "0f"},
    ),
    ("input/received", ev.InputReceived(kind="submit"), {"kind": "submit"}),
    (
        "input/received",
        ev.InputReceived(kind="steer", message=STEERED),
        {"kind": "steer", "message": SAID_JSON | {"metadata": {"chat_input_kind": "steer"}}},
    ),
    ("message/user", ev.UserMessage(message=SAID), {"message": SAID_JSON}),
    ("turn/start", ev.TurnStarted(), {}),
    ("turn/resumed", ev.TurnResumed(), {}),
    (
        "turn/completed",
        ev.TurnCompleted(reason="MODEL_STOP", reply_seq=9, usage=USAGE),
        {"reason": "MODEL_STOP", "replySeq": 9, "usage": USAGE_JSON},
    ),
    ("turn/suspended", ev.TurnSuspended(reason="TOOL_SUSPENDED"), {"reason": "TOOL_SUSPENDED"}),
    ("turn/interrupted", ev.TurnInterrupted(reason="INTERRUPTED"), {"reason": "INTERRUPTED"}),
    (
        "turn/failed",
        ev.TurnFailed(reason="ERROR", error="Overloaded"),
        {"reason": "ERROR", "error": "Overloaded"},
    ),
    ("turn/cancelled", ev.TurnCancelled(reason="CANCELLED"), {"reason": "CANCELLED"}),
    ("run/start", ev.RunStarted(), {}),
    ("run/start", ev.RunStarted(trace=ev.Trace(**TRACE)), {"trace": TRACE}),
    (
        "input/received",
        ev.InputReceived(kind="submit", trace=ev.Trace(**TRACE)),
        {"kind": "submit", "trace": TRACE},
    ),
    ("run/recovered", ev.RunRecovered(), {}),
    (
        "model/dispatch",
        ev.ModelDispatched(model_call_id="m2", purpose="SUMMARY", worker="w1", model="acme:large"),
        {"modelCallId": "m2", "purpose": "SUMMARY", "worker": "w1", "model": "acme:large"},
    ),
    ("run/stop_requested", ev.StopRequested(intent="cancel"), {"intent": "cancel"}),
    ("run/end", ev.RunEnded(status="completed"), {"status": "completed"}),
    (
        "model/dispatch",
        ev.ModelDispatched(model_call_id="m2", purpose="REASONING", worker="w1"),
        {"modelCallId": "m2", "purpose": "REASONING", "worker": "w1"},
    ),
    (
        "model/chunk",
        ev.ModelChunk(model_call_id="m2", chunk=ev.Chunk(id="0", content=(TEXT,))),
        {"modelCallId": "m2", "chunk": {"content": [TEXT_JSON], "id": "0"}},
    ),
    (
        "model/chunk",
        ev.ModelChunk(
            model_call_id="m2",
            chunk=ev.Chunk(id="1", content=(ToolUse(id="c1", name="look", content='{"ci'),)),
        ),
        {
            "modelCallId": "m2",
            "chunk": {"content": [CALL_JSON | {"input": {}, "content": '{"ci'}], "id": "1"},
        },
    ),
    (
        "message/assistant",
        ev.AssistantMessage(
            message=Message(
                id="m2", role="assistant", name="helper", content=(TEXT, CALL), usage=USAGE
            )
        ),
        {
            "message": {
                "content": [TEXT_JSON, CALL_JSON],
                "id": "m2",
                "role": "assistant",
                "name": "helper",
                "timestamp": 0,
                "usage": USAGE_JSON,
            }
        },
    ),
    (
        "model/end",
        ev.ModelEnded(model_call_id="m2", status="interrupted"),
        {"modelCallId": "m2", "status": "interrupted"},
    ),
    (
        "model/retry",
        ev.ModelRetried(model_call_id="m2", reason="It died."),
        {"modelCallId": "m2", "reason": "It died."},
    ),
    (
        "tool/requested",
        ev.ToolRequested(call=CALL, idempotent=False),
        {"call": CALL_JSON, "idempotent": False},
    ),
    (
        "tool/decision",
        ev.ToolDecided(tool_call_id="c1", approved=True, reason="Less", arguments=ARGUMENTS),
        {"toolCallId": "c1", "approved": True, "reason": "Less", "arguments": ARGUMENTS},
    ),
    (
        "tool/dispatch",
        ev.ToolDispatched(tool_call_id="c1", name="look", arguments=ARGUMENTS, worker="w1"),
        {"toolCallId": "c1", "name": "look", "arguments": ARGUMENTS, "worker": "w1"},
    ),
    (
        "tool/chunk",
        ev.ToolChunk(tool_call_id="c1", chunk=("one", "two")),
        {"toolCallId": "c1", "chunk": ["one", "two"]},
    ),
    (
        "tool/cutoff",
        ev.ToolCutOff(tool_call_id="c1", cause="lost"),
        {"toolCallId": "c1", "cause": "lost"},
    ),
    (
        "tool/result",
        ev.ToolFinished(
            tool_call_id="c1",
            message=Message(id="m3", role="tool", content=(RESULT,), timestamp=5),
            reconciled=True,
        ),
        {
            "toolCallId": "c1",
            "message": {"content": [RESULT_JSON], "id": "m3", "role": "tool", "timestamp": 5},
            "reconciled": True,
        },
    ),
    (
        "interaction/requested",
        ev.InteractionRequested(request_id="q1", kind="unknown_outcome", call=CALL, reason="Lost."),
        {"requestId": "q1", "kind": "unknown_outcome", "call": CALL_JSON, "reason": "Lost."},
    ),
    ("interaction/resolved", ev.InteractionResolved(request_id="q1"), {"requestId": "q1"}),
    (
        "recovery/applied",
        ev.RecoveryApplied(tool_call_id="c1", decision="rerun", reason="I checked."),
        {"toolCallId": "c1", "decision": "rerun", "reason": "I checked."},
    ),
    ("media/stored", ev.MediaStored(id="ab", data="AA=="), {"id": "ab", "data": "AA=="}),
    (
        "input/received",
        ev.InputReceived(
            kind="submit",
            message=SAID.model_copy(update={"content": (IMAGE,)}),
            output_schema={"type": "integer"},
        ),
        {
            "kind": "submit",
            "message": SAID_JSON | {"content": [IMAGE_JSON]},
            "outputSchema": {"type": "integer"},
        },
    ),
    (
        "message/assistant",
        ev.AssistantMessage(
            message=Message(
                id="m2",
                role="assistant",
                content=(Thinking(thinking="Hm", provider_data={"signature": "s"}),),
                usage=Usage(cache_read_tokens=1, cache_write_tokens=2, reasoning_tokens=3),
            ),
            reason="REPAIR",
        ),
        {
            "message": {
                "content": [
                    {"type": "thinking", "thinking": "Hm", "providerData": {"signature": "s"}}
                ],
                "id": "m2",
                "role": "assistant",
                "timestamp": 0,
                "usage": {
                    "inputTokens": 0,
                    "outputTokens": 0,
                    "cacheReadTokens": 1,
                    "cacheWriteTokens": 2,
                    "reasoningTokens": 3,
                },
            },
            "reason": "REPAIR",
        },
    ),
    (
        "model/retry",
        ev.ModelRetried(model_call_id="m2", reason="Down", retry_at=9, fallback=1),
        {"modelCallId": "m2", "reason": "Down", "retryAt": 9, "fallback": 1},
    ),
    (
        "tool/requested",
        ev.ToolRequested(call=CALL, idempotent=False, sequential=True),
        {"call": CALL_JSON, "idempotent": False, "sequential": True},
    ),
    (
        "tool/decision",
        ev.ToolDecided(
            tool_call_id="c1", approved=True, by="tool", rules=(Rule.allow("look", city="O*"),)
        ),
        {
            "toolCallId": "c1",
            "approved": True,
            "by": "tool",
            "rules": [{"toolName": "look", "ruleContent": {"city": "O*"}, "behavior": "allow"}],
        },
    ),
    (
        "tool/answer",
        ev.ToolAnswered(tool_call_id="c1", question="Sure?", answer="Yes"),
        {"toolCallId": "c1", "question": "Sure?", "answer": "Yes"},
    ),
    (
        "tool/retry",
        ev.ToolRetried(tool_call_id="c1", reason="Busy", retry_at=9),
        {"toolCallId": "c1", "reason": "Busy", "retryAt": 9},
    ),
    (
        "tool/cutoff",
        ev.ToolCutOff(tool_call_id="c1", cause="undetermined", detail="No reply."),
        {"toolCallId": "c1", "cause": "undetermined", "detail": "No reply."},
    ),
    (
        "interaction/requested",
        ev.InteractionRequested(
            request_id="q1",
            kind="question",
            call=CALL,
            reason="Sure?",
            expires_at=9,
            answer_schema={},
        ),
        {
            "requestId": "q1",
            "kind": "question",
            "call": CALL_JSON,
            "reason": "Sure?",
            "expiresAt": 9,
            "answerSchema": {},
        },
    ),
    (
        "hook/decision",
        ev.HookDecided(
            point="PreReasoning",
            changed_by=("brief",),
            tool_call_id="c1",
            stop="No.",
            replaced=("m0",),
            messages=(ev.Span(first="a", last="b"), SAID),
            instructions="Be brief.",
            tools=("look",),
            options={"top_p": None},
        ),
        {
            "point": "PreReasoning",
            "changedBy": ["brief"],
            "toolCallId": "c1",
            "stop": "No.",
            "replaced": ["m0"],
            "messages": [{"first": "a", "last": "b"}, SAID_JSON],
            "instructions": "Be brief.",
            "tools": ["look"],
            "options": {"top_p": None},
        },
    ),
    (
        "custom/notes/added",
        ev.Custom(name="notes/added", data_version=2, required=True, data={"text": None}),
        {"name": "notes/added", "dataVersion": 2, "required": True, "data": {"text": None}},
    ),
    (
        "session/created",
        ev.SessionCreated(
            agent="b", parent=family.Parent(agent="a", session_id="s", log_id="1f", depth=1)
        ),
        {"agent": "b", "parent": {"agent": "a", "sessionId": "s", "logId": "1f", "depth": 1}},
    ),
    (
        "tool/requested",
        ev.ToolRequested(
            call=CALL,
            idempotent=True,
            delegate=family.Delegate(agent="b", member="m", continuable=True, output_schema={}),
        ),
        {
            "call": CALL_JSON,
            "idempotent": True,
            "delegate": {"agent": "b", "member": "m", "continuable": True, "outputSchema": {}},
        },
    ),
    ("child/dispatch", family.ChildDispatched(**CHILD, name="ask"), CHILD_JSON | {"name": "ask"}),
    (
        "child/order",
        family.ChildOrdered(**CHILD, intent="respond", request_id="r", text="", decision="denied"),
        CHILD_JSON | {"intent": "respond", "requestId": "r", "text": "", "decision": "denied"},
    ),
    (
        "child/status",
        family.ChildReported(tool_call_id="c1", status="suspended", awaits_tool=True),
        {"toolCallId": "c1", "status": "suspended", "awaitsTool": True},
    ),
    ("parent/order", family.ParentOrdered(intent="cancel"), {"intent": "cancel"}),
    (
        "context/compacted",
        ev.ContextCompacted(summary=SAID, first_kept="m7", removed=6),
        {"summary": SAID_JSON, "firstKept": "m7", "removed": 6},
    ),
    (
        "model/consulted",
        ev.ModelConsulted(purpose="p", model="m", started_at=1, ended_at=2, usage=USAGE, error=""),
        {
            "purpose": "p",
            "model": "m",
            "startedAt": 1,
            "endedAt": 2,
            "usage": USAGE_JSON,
            "error": "",
        },
    ),
    (
        "note/shown",
        ev.NoteShown(note=Note(text="t", topic="plan", entries=(NoteEntry(**ROW),))),
        {"note": {"text": "t", "topic": "plan", "entries": [ROW], "warning": False}},
    ),
]


@pytest.mark.parametrize(("name", "payload", "stored"), STORED, ids=[row[0] for row in STORED])
def test_an_event_is_written_and_read_in_its_permanent_form(name, payload, stored):
    entry = Entry(3, 1000, "turn", "run", payload, "key")

    *envelope, data = entry.encode()

    assert (envelope, json.loads(data)) == ([3, name, 1, 1000, "turn", "run", "key"], stored)
    assert ev.decode(Record(*envelope, json.dumps(stored))) == entry


def test_every_event_type_is_pinned():
    assert {type(payload) for _, payload, _ in STORED} == set(ev.PAYLOADS)


def test_the_keys_of_the_index_are_part_of_the_format():
    assert (ev.request_key("r1"), ev.turn_key("t1")) == ("request:r1", "turn:t1")
    assert ev.media_key("ab") == "media:ab"


@pytest.mark.parametrize(
    ("name", "version", "data", "advice"),
    [
        ("turn/teleported", 1, "{}", "Upgrade perdure"),
        ("turn/start", 2, "{}", "Upgrade perdure"),
        ("run/end", 1, '{"status":"sleepy"}', "Restore the store"),
        ("run/end", 1, '{"sta', "Restore the store"),
    ],
)
def test_an_event_that_cannot_be_read_is_named_with_what_to_do(name, version, data, advice):
    with pytest.raises(DamagedLogError, match=f"Event 3 .*{advice}"):
        ev.decode(Record(3, name, version, 1000, None, None, None, data))
