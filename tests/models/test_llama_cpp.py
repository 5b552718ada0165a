"""The adapters against a real llama.cpp server. The model is tiny, so only the wire counts."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from perdure import Agent, Runtime, ToolSchema, ToolUse
from perdure.actors.agent.model import is_overflow
from perdure.models import as_model
from perdure.testing import FunctionModel, ToolCall
from tests.models.asking import CITY, PNG, ask, failure, message, result
from tests.support import sigkill, tree, wait_until

MODEL = Path(__file__).parents[2] / ".cache" / "smollm2.gguf"


@pytest.fixture(scope="module")
def llama_url(tmp_path_factory):
    if not shutil.which("llama-server"):
        pytest.skip("needs llama-server on PATH: install llama.cpp, for example from conda-forge")
    if not MODEL.exists():
        pytest.skip(
            "needs a model: pip install gguf huggingface_hub ml_dtypes safetensors, then "
            "python tests/models/build_gguf.py .cache/smollm2.gguf"
        )
    log = tmp_path_factory.mktemp("llama") / "server.log"
    # Greedy, one request at a time and no prompt cache, so that a prompt always gets one reply.
    # One thread, because several spin while they wait for each other on a busy machine.
    options = "--temp 0 --parallel 1 --no-cache-prompt --threads 1 --ctx-size 1024 --predict 40"
    command = ["llama-server", "--model", MODEL, "--jinja", "--host", "127.0.0.1", "--port", "0"]
    with log.open("w") as output:
        server = subprocess.Popen([*command, *options.split()], stdout=output, stderr=output)

    def listening():
        assert server.poll() is None, log.read_text()
        return re.search(r"server is listening on (http://127\.0\.0\.1:\d+)", log.read_text())

    try:
        yield f"{wait_until(listening)[1]}/v1"
    finally:
        server.kill()
        server.wait()


@pytest.fixture(autouse=True)
def every_name_means_llama(llama_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llama_url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", llama_url.removesuffix("/v1"))
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")  # pydantic-ai insists


NAMES = ["openai:smollm2", "anthropic:smollm2", "pydantic-ai:openai-chat:smollm2"]
WITH_BRIDGES = [*NAMES, "pydantic-ai:anthropic:smollm2"]


@pytest.mark.parametrize("name", WITH_BRIDGES)
async def test_a_tool_is_called_and_its_result_used(name):
    model, tools = as_model(name), [ToolSchema("get_weather", "Today's weather in a city.", CITY)]
    history = [
        message("user", "What is the weather in Rome?"),
        message("assistant", ToolUse(id="c1", name="get_weather", input={"city": "Rome"})),
        result("c1", "sunny", name="get_weather"),
        message("assistant", "It is sunny in Rome."),
        message("user", "What is the weather in Paris?"),
    ]

    asking = await ask(model, *history, tools=tools)
    [call] = asking.tool_calls
    history += [asking, result(call.id, "rainy", name=call.name)]
    answer = await ask(model, *history)  # without tools, as a summary is asked for

    assert (call.name, call.input) == ("get_weather", {"city": "Paris"})
    assert "rainy" in answer.text
    assert asking.usage.input_tokens > 100
    assert asking.usage.output_tokens > 5


@pytest.mark.parametrize("name", WITH_BRIDGES)
async def test_a_model_without_vision_answers_within_its_limit_all_the_same(name):
    reply = await ask(as_model(name), message("user", "Describe this.", PNG), max_tokens=3)

    assert reply.text
    assert reply.usage.output_tokens == 3


@pytest.mark.parametrize("name", WITH_BRIDGES)
async def test_a_context_that_is_too_long_fails_for_good(name):
    error = await failure(as_model(name), message("user", "word " * 2000))

    assert (error.status, error.transient) == (400, False)
    assert is_overflow(error)


@pytest.mark.parametrize("name", NAMES)
def test_text_is_streamed_with_its_usage(shared_ray, name):
    with Runtime([Agent("helper", model=name)], store="memory://", pool_size=1) as runtime:
        chat = runtime.session("helper", "chat")
        turn = chat.submit("What is the capital of France?")
        chunks = [event.text for event in turn.events() if event.text]
        outcome = turn.wait()

    assert "Paris" in outcome.text
    assert len(chunks) > 1
    assert "".join(chunks) == outcome.text
    assert outcome.usage.input_tokens > 7
    assert outcome.usage.output_tokens >= len(chunks)


DRIVER = '''
    import json, sys, threading
    from pathlib import Path
    from perdure import Agent, Runtime, ToolContext, tool

    first_run = sys.argv[1] == "first"

    @tool(idempotent=True)
    def get_weather(city: str, context: ToolContext) -> str:
        """Today's weather in a city."""
        with Path("attempts.txt").open("a") as file:
            file.write(f"{city} {context.idempotency_key}\\n")
        if first_run:
            threading.Event().wait()
        return "rainy"

    helper = Agent("helper", model="openai:smollm2", tools=[get_weather])
    with Runtime([helper], store="chat.db", pool_size=1) as runtime:
        chat = runtime.session("helper", "chat")
        if first_run:
            sys.exit(f"The tool was not called: {chat.call('What is the weather in Paris?')}")
        # No command is sent: the turn continues by itself.
        for event in chat.events(follow=True):
            if chat.snapshot().status != "running":
                break
        print(json.dumps({
            "messages": [[each.role, each.text] for each in chat.snapshot().messages],
            "fragments": [
                block.get("content", "")
                for event in chat.events() if event.type == "model/chunk"
                for block in event.payload["chunk"]["content"] if block["type"] == "tool_use"
            ],
        }))
'''


def give_an_example(store):
    """A model this small calls a tool only after it has seen how."""

    def get_weather(city: str) -> str:
        return "sunny"

    async def example(messages):
        if messages[-1].role == "user":
            yield ToolCall("get_weather", {"city": "Rome"})
        else:
            yield "It is sunny in Rome."

    helper = Agent("helper", model=FunctionModel(example), tools=[get_weather])
    with Runtime([helper], store=store, pool_size=1) as runtime:
        runtime.session(helper, "chat").call("What is the weather in Rome?")


def test_a_conversation_with_a_tool_call_continues_after_sigkill(shared_ray, scripts, tmp_path):
    give_an_example(tmp_path / "chat.db")
    attempts = tmp_path / "attempts.txt"
    attempts.touch()
    driver = scripts.start(DRIVER, "first")
    wait_until(lambda: attempts.read_text() or driver.poll() is not None)
    assert driver.poll() is None, driver.stderr.read()

    sigkill(tree(driver.pid))
    report = json.loads(scripts.run(DRIVER, "second"))

    first, second = attempts.read_text().splitlines()
    assert first == second
    assert first.startswith("Paris ")
    question, call, result, answer = report["messages"][4:]
    assert question == ["user", "What is the weather in Paris?"]
    assert (call[0], result) == ("assistant", ["tool", "rainy"])
    assert answer[0] == "assistant"
    assert "rainy in Paris" in answer[1]
    # After the example's one fragment, the real call came in several, and only once.
    assert len(report["fragments"][1:]) > 1
    assert json.loads("".join(report["fragments"][1:])) == {"city": "Paris"}
