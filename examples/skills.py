"""A skill in a folder, whose tool is offered once the model has loaded it."""

from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Runtime, tool
from perdure.harness import Skill, Skills
from perdure.testing import FunctionModel, ToolCall

SKILL = """\
---
name: expenses
description: Filing travel expenses. Use when someone wants money back.
---
Look up the daily rate in rates.md, then call file_claim.
"""


@tool
def file_claim(euros: int) -> str:
    """File a claim for expenses."""
    return f"Filed a claim for {euros} euros."


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    latest = messages[-1].text
    if messages[-1].role == "user":
        yield ToolCall(
            "load_skill_through_path", {"skillId": "expenses_custom", "path": "SKILL.md"}
        )
    elif "rates.md" in latest:
        yield ToolCall(
            "load_skill_through_path", {"skillId": "expenses_custom", "path": "rates.md"}
        )
    elif latest.startswith("Oslo"):
        yield ToolCall("file_claim", {"euros": 2 * int(latest.split()[-1])})
    else:
        yield latest


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Path(folder, "SKILL.md").write_text(SKILL)
        Path(folder, "rates.md").write_text("Oslo: 80")
        skills = Skills(Skill.from_folder(folder, tools=[file_claim]))
        clerk = Agent("clerk", model=FunctionModel(scripted), capabilities=[skills])

        with Runtime([clerk], store="memory://") as runtime:
            print(runtime.call(clerk, "I was in Oslo for two days.").text)
            # -> Filed a claim for 160 euros.
