"""A writer and a reviewer improve a draft. Then a person decides, after a restart."""

from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from perdure import Agent, Runtime
from perdure.teams import Conditional, Human, Loop, Sequence, Step, Workflow
from perdure.testing import FunctionModel


class Review(BaseModel):
    score: int


async def writing(messages):
    """These two stand in for a model such as "openai:gpt-4.1-mini"."""
    yield f"{messages[-1].text.removeprefix('Improve: ')}, and more"


async def reviewing(messages):
    yield Review(score=messages[-1].text.count("more")).model_dump_json()


def publish(draft: str) -> str:
    return f"Published: {draft}"


writer = Agent("writer", model=FunctionModel(writing))
reviewer = Agent("reviewer", model=FunctionModel(reviewing), output=Review)
flow = Sequence(
    Loop(
        Step(writer, prompt="Improve: {draft}", output_key="draft"),
        Step(reviewer, inputs=["draft"], output_key="review"),
        until=lambda scope, _: scope["review"].score >= 2,
        test_at_end=True,
    ),
    Human("Publish '{draft}'?", output_key="verdict"),
    Conditional((lambda scope: scope["verdict"] == "yes", publish)),
)
editor = Workflow("editor", flow, inputs={"draft": str})

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        store = Path(folder, "editor.db")
        with Runtime([editor], store=store) as runtime:
            [request] = runtime.session(editor, "post").call("Tea").pending
            print(request.call.input["question"])
            # -> Publish 'Tea, and more, and more'?

        with Runtime([editor], store=store) as runtime:
            print(runtime.session(editor, "post").respond(request.request_id, "yes").wait().text)
            # -> Published: Tea, and more, and more
