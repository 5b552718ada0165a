"""Options, thinking, media and usage in Chat Completions, and how its providers differ."""

import json

import pytest

from perdure import Audio, ConfigurationError, GenerateOptions, Image, ModelRequest, ToolUse, Usage
from perdure.models import DashScopeModel, GeminiModel, OllamaModel, OpenAIModel, as_model
from tests.models.asking import (
    CALLED,
    HELLO,
    MP4,
    OSLO,
    PNG,
    WAV,
    WEATHER,
    answered,
    ask,
    message,
    result,
    sent,
)
from tests.models.stand_in import calls, delta, part, text, usage

pytestmark = pytest.mark.usefixtures("server")

SAMPLING = {"temperature": 0, "top_p": 0.9, "top_k": 5, "max_tokens": 50, "stop": ["END"]}
SAMPLING |= {"seed": 0, "frequency_penalty": 0.1, "presence_penalty": 0.2}
CALL = [calls(part(0, "theirs", "weather", OSLO)), delta("tool_calls")]
LINK = "https://example.invalid/a"


def options_of(model, **options):
    """What the options become. No request is made, so the host may be a real one."""
    body = model._body(ModelRequest([HELLO], [WEATHER], GenerateOptions(**options)))
    fixed = ("model", "messages", "stream", "stream_options", "tools")
    return {
        name: value for name, value in json.loads(json.dumps(body)).items() if name not in fixed
    }


def at(host, name="small"):
    return OpenAIModel(name, base_url=f"https://{host}/v1")


# Options


async def test_options_reach_a_compatible_server_and_extra_body_has_the_last_word(server):
    extra = {"min_p": 0.1, "stream_options": None, "chat_template_kwargs": {"x": 1}}
    given = {**SAMPLING, "reasoning_effort": "low", "parallel_tool_calls": False}

    body = await sent(
        server,
        OpenAIModel("small"),
        tools=[WEATHER],
        tool_choice="weather",
        thinking=True,
        extra_body=extra,
        **given,
    )

    assert body.items() >= {**given, "min_p": 0.1}.items()
    assert body["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    assert body["chat_template_kwargs"] == {"enable_thinking": True, "x": 1}
    assert "stream_options" not in body


@pytest.mark.parametrize(
    ("host", "name"), [("api.openai.com", "gpt-4.1"), ("proxy.invalid", "gpt-5-mini")]
)
def test_openai_has_its_own_word_for_max_tokens_and_none_for_top_k(host, name):
    assert options_of(at(host, name), max_tokens=9, top_k=5) == {"max_completion_tokens": 9}


@pytest.mark.parametrize(
    ("host", "options", "expected"),
    [
        ("api.openai.com", {"thinking": True}, {"reasoning_effort": "medium"}),
        ("api.openai.com", {"thinking": False}, {"reasoning_effort": "none"}),
        ("api.deepseek.com", {"thinking": False}, {"thinking": {"type": "disabled"}}),
        ("api.moonshot.ai", {"thinking_budget": 9}, {"thinking": {"type": "enabled"}}),
        (
            "openrouter.ai",
            {"thinking_budget": 9},
            {"reasoning": {"enabled": True, "max_tokens": 9}},
        ),
        ("openrouter.ai", {}, {}),
    ],
)
def test_thinking_is_asked_for_in_the_words_of_the_host(host, options, expected):
    assert options_of(at(host), **options) == expected


def test_dashscope_thinks_within_a_budget_and_then_forces_no_tool():
    model = DashScopeModel("qwen-plus")

    assert options_of(model, thinking_budget=99, tool_choice="weather") == {
        "enable_thinking": True,
        "thinking_budget": 99,
        "tool_choice": "auto",
    }
    assert options_of(model, thinking=False, thinking_budget=99, tool_choice="required") == {
        "enable_thinking": False,
        "tool_choice": "required",
    }
    assert options_of(model, **SAMPLING) == SAMPLING


async def test_ollama_is_offered_no_tools_that_it_must_not_call(server):
    model = OllamaModel("qwen3:8b")

    assert "tools" not in await sent(server, model, tools=[WEATHER], tool_choice="none")
    assert options_of(model, thinking=False, top_k=5) == {"reasoning_effort": "none"}


def test_gemini_gets_only_fields_that_it_knows_and_never_two_amounts_of_thinking():
    model = GeminiModel("gemini-3-flash")

    def config(**fields):
        return {"extra_body": {"google": {"thinking_config": {"include_thoughts": True, **fields}}}}

    known = {"temperature", "top_p", "max_tokens", "stop"}
    assert options_of(model, **SAMPLING, parallel_tool_calls=False).keys() == known
    assert options_of(model, thinking=True) == config()
    assert options_of(model, thinking=True, reasoning_effort="low") == config(thinking_level="low")
    assert options_of(model, thinking_budget=9, reasoning_effort="low") == config(thinking_budget=9)
    assert options_of(GeminiModel("gemini-2.5-pro"), thinking=True, reasoning_effort="low") == {
        "reasoning_effort": "low"
    }


# Keys and addresses


@pytest.mark.parametrize("key", ["own-key", None])
@pytest.mark.parametrize("provider", ["dashscope", "gemini", "ollama"])
async def test_no_setting_for_openai_reaches_another_provider(server, monkeypatch, provider, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "private")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: private\nauthorization: Bearer private")
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", key or "")

    await sent(server, as_model(f"{provider}:small"))

    assert "private" not in repr(server.requests)
    assert server.requests[0].authorization == f"Bearer {key or 'none'}"


@pytest.mark.parametrize(
    ("provider", "variable", "host"),
    [
        ("dashscope", "DASHSCOPE_API_KEY", "dashscope.aliyuncs.com"),
        ("gemini", "GOOGLE_API_KEY", "generativelanguage.googleapis.com"),
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com"),
    ],
)
def test_a_hosted_provider_needs_its_own_key(monkeypatch, provider, variable, host):
    monkeypatch.delenv(f"{provider.upper()}_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", "other")
    with pytest.raises(ConfigurationError, match=f"{provider}:x needs a key.*{variable}"):
        as_model(f"{provider}:x")

    monkeypatch.setenv(variable, "own")
    assert as_model(f"{provider}:x")._endpoint.host == host


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ('"0.0.0.0:8000"', "http://127.0.0.1:8000"),
        (":8000", "http://127.0.0.1:8000"),
        ("::", "http://[::1]:11434"),
        ("[::1]:8000", "http://[::1]:8000"),
        ("box", "http://box:11434"),
        ("http://box", "http://box"),
        ("http://box:11434/v1/", "http://box:11434"),
        ("https://ann:pw@box/ollama/", "https://ann:pw@box/ollama"),
        ("ollama.com", "https://ollama.com"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(monkeypatch, host, url):
    monkeypatch.setenv("OLLAMA_HOST", host)

    assert OllamaModel("small")._endpoint.url == f"{url}/v1"


# Thinking, and what else goes back


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_thinking_and_the_calls_id_go_back_to_their_model_alone(server, field):
    server.will_stream(delta(**{field: "Hm"}), delta(**{field: "m.\n"}, content=None), *CALL)
    reply = await ask(OpenAIModel("small"))

    _, asking, answer = (await sent(server, OpenAIModel("small"), *answered(reply)))["messages"]
    other = json.dumps(await sent(server, OpenAIModel("large"), *answered(reply)))

    assert (reply.thinking, reply.text) == ("Hmm.\n", "")
    assert asking[field] == "Hmm.\n"
    assert asking["tool_calls"][0]["id"] == answer["tool_call_id"] == "theirs"
    assert "Hmm" not in other
    assert "theirs" not in other


async def test_an_id_that_a_server_repeats_is_sent_once(server):
    model, history = OpenAIModel("small"), []
    for _ in range(2):
        server.will_stream(*CALL)
        history += answered(await ask(model))

    messages = (await sent(server, model, *history))["messages"]

    ids = [each["tool_calls"][0]["id"] for each in messages if each["role"] == "assistant"]
    assert ids == [each["tool_call_id"] for each in messages if each["role"] == "tool"]
    assert len(set(ids)) == 2


async def test_openrouters_details_go_back_as_whole_blocks(server):
    def detail(type, **fields):
        return {"type": f"reasoning.{type}", "index": 0, **fields}

    server.will_stream(
        delta(reasoning="A", reasoning_details=[detail("text", text="A", signature=None)]),
        delta(reasoning="B", reasoning_details=[detail("text", text="B", signature="")]),
        delta(reasoning_details=[detail("text", signature="one")]),
        delta(reasoning_details=[detail("text", text="C", signature="two")]),
        delta(reasoning_details=[detail("summary", summary="D"), detail("summary", summary="E")]),
        delta(reasoning_details=[detail("encrypted", data="x"), detail("encrypted", data="y")]),
        *CALL,
    )
    reply = await ask(OpenAIModel("small"))

    asking = (await sent(server, OpenAIModel("small"), *answered(reply)))["messages"][1]

    assert reply.thinking == "ABCDE"
    assert "reasoning" not in asking
    assert asking["reasoning_details"] == [
        detail("text", text="AB", signature="one"),
        detail("text", text="C", signature="two"),
        detail("summary", summary="DE"),
        *(detail("encrypted", data="x"), detail("encrypted", data="y")),
    ]


async def test_gemini_gets_its_signature_back_and_a_waiver_for_anothers_call(server):
    model = GeminiModel("gemini-3-flash")
    thought, signed = {"google": {"thought": True}}, {"google": {"thought_signature": "sig"}}
    server.will_stream(
        delta(content="<thought>Hmm", extra_content=thought),
        delta(content="</thought>Looking.", extra_content=None),
        calls({**part(None, "", "weather", OSLO), "extra_content": signed}),
        delta("stop", tool_calls=[part(None, "", "weather", '{"city":"Rome"}')]),
    )
    reply = await ask(model)

    messages = (await sent(server, model, *CALLED, *answered(reply)))["messages"]

    assert (reply.thinking, reply.text) == ("Hmm", "Looking.")
    assert [call.get("extra_content") for m in messages for call in m.get("tool_calls", ())] == [
        {"google": {"thought_signature": "skip_thought_signature_validator"}},
        *(signed, None),
    ]


async def test_mistral_gets_short_ids_and_a_reply_between_a_result_and_the_user(server):
    model = OpenAIModel("Devstral-Small")
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm"}]}
    server.will_stream(text([thought]), text("Hi"), delta("stop"))
    assert (await ask(model)).thinking == "Hmm"

    _, asking, answer, *rest = (await sent(server, model, *CALLED, HELLO))["messages"]

    assert asking["tool_calls"][0]["id"] == answer["tool_call_id"]
    assert len(answer["tool_call_id"]) == 9
    assert [each["role"] for each in rest] == ["assistant", "user"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {
                "prompt_tokens_details": {"cached_tokens": 6, "cache_write_tokens": 3},
                "completion_tokens_details": {"reasoning_tokens": 4},
                "total_tokens": 15,
            },
            {"cache_read_tokens": 6, "cache_write_tokens": 3, "reasoning_tokens": 4},
        ),
        ({"prompt_cache_hit_tokens": 6, "prompt_tokens_details": None}, {"cache_read_tokens": 6}),
        ({"total_tokens": 45}, {"output_tokens": 35, "reasoning_tokens": 30}),
    ],
    ids=["OpenAI", "DeepSeek", "Gemini"],
)
async def test_usage_has_its_details(server, fields, expected):
    server.will_stream(text("Hi"), delta("stop"), usage(10, 5, **fields))

    reply = await ask(OpenAIModel("small"))

    assert reply.usage == Usage(**{"input_tokens": 10, "output_tokens": 5, **expected})


# Media

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,cG5n"}}
LINKED = {"type": "image_url", "image_url": {"url": LINK}}
VIDEO = {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,bXA0"}}


def audio(data, format="wav"):
    return {"type": "input_audio", "input_audio": {"data": data, "format": format}}


@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        ("openai", [IMAGE, LINKED, audio("d2F2"), None, None]),
        ("gemini", [IMAGE, LINKED, audio("d2F2"), None, None]),
        ("ollama", [IMAGE, None, audio("d2F2"), None, None]),
        (
            "dashscope",
            [IMAGE, LINKED, audio("data:;base64,d2F2"), audio(f"{LINK}.mp3", "mp3"), VIDEO],
        ),
    ],
)
async def test_media_is_sent_or_becomes_a_placeholder(server, provider, expected):
    media = message("user", PNG, Image.from_url(LINK), WAV, Audio.from_url(f"{LINK}.mp3"), MP4)

    [wire] = (await sent(server, as_model(f"{provider}:small"), media))["messages"]

    assert [None if "left out" in str(each) else each for each in wire["content"]] == expected


async def test_a_tools_media_follows_all_the_results(server):
    both = message("assistant", *(ToolUse(id=id, name="weather") for id in "ab"))
    history = [HELLO, both, result("a", "A map", PNG), result("b", "Sunny"), HELLO]

    *_, first, second, user = (await sent(server, OpenAIModel("small"), *history))["messages"]

    assert first["content"].startswith("A map\n[Media follows")
    assert second == {"role": "tool", "content": "Sunny", "tool_call_id": "b"}
    assert user["content"][1:] == [IMAGE, {"type": "text", "text": "Hello"}]
