"""A note-taking assistant. What it is told in one session, it knows in the next."""

import json
from pathlib import Path

from perdure import Agent, Runtime
from perdure.harness import Compaction, Workspace
from perdure.testing import FunctionModel, ToolCall


async def assistant(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    last = messages[-1]
    if last.role == "tool":
        yield f"My notes say: {last.text.splitlines()[0].partition('- ')[2]}"
    elif last.text.endswith("?"):
        yield ToolCall("memory_search", {"query": last.text})
    else:
        yield "Noted."


async def note_taker(messages):
    """Stands in for a cheaper one. It takes the user's statements for facts."""
    lines = [json.loads(line) for line in messages[-1].text.splitlines() if line.startswith("{")]
    said = [line["text"] for line in lines if line["role"] == "user"]
    yield "\n".join(f"- {text}" for text in said if not text.endswith("?")) or "NO_REPLY"


Path("workspace").mkdir(exist_ok=True)
if not (persona := Path("workspace/AGENTS.md")).exists():
    persona.write_text("You keep the user's notes, and answer briefly.\n")

notes = Agent(
    "notes",
    model=FunctionModel(assistant),
    capabilities=[
        Workspace("workspace", memory_model=FunctionModel(note_taker)),
        Compaction(trigger_messages=30, keep_messages=10),
    ],
)

if __name__ == "__main__":
    with Runtime([notes], store="memory://") as runtime:
        runtime.session(notes, "monday", user="ann").call("The migration is on Friday.")
        print(runtime.session(notes, "tuesday", user="ann").call("When is the migration?").text)
        # -> My notes say: The migration is on Friday.
