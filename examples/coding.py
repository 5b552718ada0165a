"""A coding agent. It works in a sandbox, whose files are still there after a restart."""

from perdure import Agent, Runtime
from perdure.harness import Compaction, Eviction
from perdure.sandbox import LocalSandbox
from perdure.testing import FunctionModel, ToolCall

PROJECT = {
    "greet.sh": 'echo "Helo, $1"\n',
    "test.sh": '[ "$(bash greet.sh Ann)" = "Hello, Ann" ] && echo passed\n',
}
TEST = ToolCall("execute", {"command": "bash test.sh"})


async def programmer(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    last = messages[-1]
    if last.role == "user":
        yield TEST
    elif last.text.startswith("Exit code: 1"):
        yield ToolCall(
            "edit_file", {"path": "greet.sh", "old_string": "Helo", "new_string": "Hello"}
        )
    elif last.text.startswith("Replaced"):
        yield TEST
    else:
        yield f"The test {last.text.splitlines()[-1]}."


coder = Agent(
    "coder",
    model=FunctionModel(programmer),
    instructions="Make the tests pass.",
    capabilities=[LocalSandbox(entries=PROJECT), Compaction(), Eviction()],
    max_iterations=50,
)

if __name__ == "__main__":
    for message in ("Please fix the greeting.", "Does it still work?"):
        with Runtime([coder], store="coding.db") as runtime:
            events = list(runtime.session(coder, "greeting").stream(message))
            calls = [each.payload["name"] for each in events if each.type == "tool/dispatch"]
            print(calls, runtime.session(coder, "greeting").snapshot().messages[-1].text)
            # -> ['execute', 'edit_file', 'execute'] The test passed.
            # -> ['execute'] The test passed.
