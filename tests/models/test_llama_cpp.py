"""`openai:NAME` against a real llama.cpp server. The model is tiny, so only the wire counts."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from perdure import Agent, Runtime
from perdure.testing import FunctionModel, ToolCall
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
def openai_means_llama(llama_url, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", llama_url)


def test_text_is_streamed_with_its_usage(shared_ray):
    with Runtime(
        [Agent("helper", model="openai:smollm2")], store="memory://", pool_size=1
    ) as runtime:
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
