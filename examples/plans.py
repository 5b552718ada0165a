"""A plan waits for approval, across a restart. Or try it: `perdure serve` this file."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Runtime
from perdure.harness import Plans
from perdure.testing import FunctionModel, ToolCall

PLAN = {
    "name": "Release 2.0",
    "description": "Ship what is on the main branch.",
    "expected_outcome": "2.0 can be installed.",
    "subtasks": [{"name": "Run the tests"}, {"name": "Write the notes"}, {"name": "Publish"}],
}


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini". It follows the hint."""
    *_, latest, hint = messages
    if subtask := re.search(r"^Subtask (\d+)", hint.text, re.MULTILINE):
        yield ToolCall(
            "finish_subtask", {"subtask_idx": int(subtask[1]), "subtask_outcome": "It went well."}
        )
    elif "No subtask is open" in hint.text:
        yield ToolCall("finish_plan", {"state": "done", "outcome": "2.0 is out."})
    elif latest.role == "user":
        yield ToolCall("create_plan", PLAN)
    else:
        yield latest.text


plans = Plans()
releaser = Agent("releaser", model=FunctionModel(scripted), capabilities=[plans], max_iterations=40)

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        store = Path(folder, "releases.db")
        with Runtime([releaser], store=store) as runtime:
            [request] = runtime.session(releaser, "2.0").call("Release 2.0.").pending
            print(request.reason)
            # -> Carry out the plan 'Release 2.0'?
            # -> 1. Run the tests
            # -> 2. Write the notes
            # -> 3. Publish

        with Runtime([releaser], store=store) as runtime:
            chat = runtime.session(releaser, "2.0")
            chat.respond(request.request_id, True).wait()
            [plan] = chat.state(plans).history
            print(plan.outcome, [each.state for each in plan.subtasks])
            # -> 2.0 is out. ['done', 'done', 'done']
