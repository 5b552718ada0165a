"""Rebuilding the state from a checkpoint, which is only a cache, and the events after it."""

import typing
import zlib

import pytest

from perdure.eventstore.events import Data
from perdure.projections.replay import CHECKPOINT_VERSION, replay
from perdure.projections.state import SessionState
from tests.projections.saving import checkpoint_at, count_reads, equal_turns, save
from tests.rules.chaos import random_history

# If the state's shape changes, add its new shape under a new version. Never edit an entry.
SHAPES = {
    7: {
        "SessionState": "seq user title turn queue inputs usage finished_at messages "
        "working_messages added_by_hooks rules custom_kinds parent compacted_at",
        "Turn": "id run_id status stopping model calls steps tool_calls repairs losses backoff "
        "output_schema answered reply_seq text usage reason error trace run_at retrying",
        "ModelCall": "id purpose dispatch name at streaming",
        "Dispatch": "seq worker chunks",
        "Call": "use idempotent dispatch request cutoffs dispatched asked_at approved edited "
        "approval_seconds sequential backoff answers at delegate child",
        "ToolUse": "type id name input content provider_data",
        "Pending": "request_id kind call reason expires_at answer_schema asked_by",
        "Backoff": "failures until fallback",
        "Delegate": "agent member continuable output_schema",
        "Child": "seq session_id latest status orders requests awaits_tool",
        "ChildOrdered": "tool_call_id agent session_id intent request_id text decision reason "
        "arguments rules",
        "Rule": "tool_name rule_content behavior source",
        "Usage": "input_tokens output_tokens cache_read_tokens cache_write_tokens reasoning_tokens",
        "Trace": "parent state inner",
        "Queued": "turn_id message output_schema trace",
        "Message": "content id role name metadata timestamp usage",
        "Text": "type text",
        "Thinking": "type thinking provider_data",
        "Image": "source type",
        "UrlSource": "type url",
        "Base64Source": "type media_type data",
        "StoredSource": "type id media_type size",
        "Audio": "source type",
        "Video": "source type",
        "ToolResult": "type id name output state",
        "CustomKind": "name version required",
        "Parent": "agent session_id log_id depth",
    }
}


def shape_of(hint):
    """The fields, in order, of every record type within a type."""
    if isinstance(hint, type) and issubclass(hint, Data):
        fields = {name: field.annotation for name, field in hint.model_fields.items()}
    else:
        fields = typing.get_type_hints(hint) if hasattr(hint, "_fields") else {}
    shape = {hint.__name__: " ".join(fields)} if fields else {}
    for inner in fields.values() or typing.get_args(hint):
        shape |= shape_of(inner)
    return shape


def test_the_checkpoints_version_stands_for_one_shape():
    assert shape_of(SessionState) == SHAPES[CHECKPOINT_VERSION]


async def test_a_checkpoint_and_its_tail_give_the_live_state(store):
    story = random_history(seed=2, steps=600)
    log = await save(store, story.entries, checkpoint=checkpoint_at(story.entries, 100))

    assert await replay(store, log.id, log.head) == (story.state, 100)


def checksummed(data):
    return f"{zlib.crc32(data.encode()):08x} {data}"


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda saved: None, id="deleted"),
        pytest.param(lambda saved: saved._replace(version=saved.version - 1), id="older"),
        pytest.param(lambda saved: saved._replace(version=saved.version + 1), id="newer"),
        pytest.param(lambda saved: saved._replace(data=""), id="empty"),
        pytest.param(lambda saved: saved._replace(data=saved.data[:-9]), id="cut short"),
        pytest.param(
            lambda saved: saved._replace(data=saved.data.replace("question", "Question")),
            id="one bit",
        ),
        pytest.param(
            lambda saved: saved._replace(data=checksummed('["another", "shape"]')),
            id="another shape",
        ),
    ],
)
async def test_a_useless_checkpoint_is_ignored(store, spoil):
    story = equal_turns(3)
    log = await save(store, story.entries, checkpoint=spoil(checkpoint_at(story.entries, 20)))

    assert await replay(store, log.id, log.head) == (story.state, 0)


async def test_a_checkpoint_saved_after_the_head_was_read_is_used(store):
    story = equal_turns(3)
    head = story.state.seq
    log = await save(store, story.entries, checkpoint=checkpoint_at(story.entries, head))

    assert await replay(store, log.id, head=10) == (story.state, head)


@pytest.mark.parametrize("turns", [5, 200])
async def test_a_replay_reads_only_the_tail_however_long_the_history(store, monkeypatch, turns):
    entries = equal_turns(turns).entries
    log = await save(store, entries, checkpoint=checkpoint_at(entries, len(entries) - 20))
    records = count_reads(store, monkeypatch)

    await replay(store, log.id, log.head)

    assert len(records) == 20
