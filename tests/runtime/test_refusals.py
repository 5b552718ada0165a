"""Each mistake gets one clear error, with no Ray traceback and nothing stored."""

import pickle
import threading

import pytest

import perdure
from perdure import (
    Agent,
    ConfigurationError,
    InputError,
    PerdureError,
    Runtime,
    StoreError,
    UnavailableError,
)
from tests.runtime.puppet import PUPPET


def refusal(kind, words, action):
    with pytest.raises(kind, match=words) as raised:
        action()
    error = raised.value
    assert "\n" not in str(error)
    assert error.__cause__ is None
    assert error.__context__ is None or error.__suppress_context__
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def holding(value):
    def held():
        return value

    return Agent("a", model="demo", tools=[held])


class LoadsNowhere:
    def __reduce__(self):
        return __import__, ("a_module_that_only_the_driver_has",)


@pytest.mark.parametrize(
    ("agents", "settings", "words"),
    [
        ([Agent("a", model="gpt-4")], {}, "no model 'gpt-4'. Use 'demo', 'openai:NAME'"),
        ([Agent("a", model="openai:gpt-4")], {}, "needs a key. Set OPENAI_API_KEY"),
        ([holding(threading.Lock())], {}, "cannot be sent to Ray, because of its tool held"),
        (PUPPET, {}, "takes a list of agents"),
        ([PUPPET, PUPPET], {}, "2 agents are named 'puppet'"),
        ([PUPPET], {"placement": "alone"}, "'pooled' or 'dedicated'"),
        ([PUPPET], {"store": 5}, "store is a file's path"),
        ([PUPPET], {"pool_size": 0}, "pool_size"),
        ([PUPPET], {"pool_size": 3, "max_pool_size": 2}, r"max_pool_size .* from 3"),
        ([PUPPET], {"codec": "a key"}, "codec is a Codec"),
        ([PUPPET], {"idle_seconds": float("nan")}, "idle_seconds"),
        ([PUPPET], {"grace_seconds": -1}, "grace_seconds"),
    ],
)
def test_a_runtime_that_cannot_work_is_refused_before_it_makes_a_store(
    store, agents, settings, words
):
    refusal(ConfigurationError, words, lambda: Runtime(agents, **{"store": store, **settings}))
    assert not store.exists()


def test_a_file_that_is_no_store_is_left_alone(store):
    store.write_text("My notes\n" * 100)

    refusal(StoreError, "not a perdure store", lambda: Runtime([PUPPET], store=store))
    refusal(StoreError, "Cannot open the store", lambda: Runtime([PUPPET], store=store / "below"))
    assert list(store.parent.iterdir()) == [store]
    assert store.read_text() == "My notes\n" * 100


def test_an_agent_that_does_not_load_in_its_actor_is_refused(shared_ray, store):
    refusal(
        ConfigurationError,
        "cannot be loaded in a Ray worker .*a_module_that_only_the_driver_has",
        lambda: Runtime([holding(LoadsNowhere())], store=store),
    )


def test_an_unknown_agent_or_a_bad_id_is_refused(runtime):
    refusal(InputError, r"no agent named 'x' .*it has: puppet", lambda: runtime.session("x", "s"))
    refusal(InputError, "last entry of the page", lambda: runtime.sessions(after="1"))
    for id in ("", " ", "x" * 513, "a\0b", 7, None):
        refusal(InputError, "session id", lambda id=id: runtime.session(PUPPET, id))


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda chat: chat.call(" \n"), "message is blank"),
        (lambda chat: chat.call(), "no messages to answer yet"),
        (lambda chat: chat.submit(b"bytes"), "blocks, not bytes"),
        (lambda chat: chat.stream("x" * 10_000_001), "limit is 10,000,000"),
        (lambda chat: chat.inject("hi", request_id=""), "request_id"),
        (lambda chat: chat.call("hi", timeout="5"), "timeout"),
        (lambda chat: chat.respond("nothing", "yes"), "unknown or already settled"),
        (lambda chat: chat.fork("perdure:one-off:1"), "reserved"),
        (lambda chat: chat.reconcile("c"), "exactly one of"),
        (lambda chat: chat.reconcile("c", result=None, rerun=True), "exactly one of"),
        (lambda chat: chat.snapshot(limit=5001), "from 1 to 5,000"),
    ],
)
def test_a_bad_command_is_refused_and_stores_nothing(chat, action, words):
    refusal(InputError, words, lambda: action(chat))
    assert list(chat.events()) == []


def test_a_closed_runtime_says_so(shared_ray):
    with Runtime([PUPPET], store="memory://") as runtime:
        chat = runtime.session(PUPPET, "s")

    refusal(UnavailableError, "not open", lambda: chat.call("hi"))
    refusal(UnavailableError, "not open", lambda: runtime.session(PUPPET, "s"))


def test_every_exported_error_is_a_perdure_error():
    errors = [name for name in perdure.__all__ if name.endswith("Error")]

    assert errors
    assert all(issubclass(getattr(perdure, name), PerdureError) for name in errors)
