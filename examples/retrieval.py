"""An agent that answers from a folder of documents. Needs perdure[knowledge,onnx]."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from perdure import Agent, Runtime
from perdure.knowledge import LocalKnowledge, Retrieval
from perdure.testing import FunctionModel

HANDBOOK = """\
# Refunds
You get your money back within 14 days of returning an item.

# Delivery
Parcels arrive in three working days.
"""


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini". It repeats the best passage."""
    best = re.search(r"(.*)\n</passage>", messages[-1].text)
    yield best[1] if best else "The handbook does not say."


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Path(folder, "handbook.md").write_text(HANDBOOK)
        knowledge = LocalKnowledge(Path(folder, "knowledge.db"))
        knowledge.ingest(folder)

        retrieval = Retrieval(knowledge, limit=1, score_threshold=0.3)
        shop = Agent("shop", model=FunctionModel(scripted), capabilities=[retrieval])

        with Runtime([shop], store="memory://") as runtime:
            chat = runtime.session(shop, "alice")
            print(chat.call("How long does shipping take?").text)
            # -> Parcels arrive in three working days.
            print(chat.call("Who painted the Mona Lisa?").text)
            # -> The handbook does not say.
            notes = [item.note for item in chat.snapshot().items if item.note]
            print([entry.label for note in notes for entry in note.entries])
            # -> ['handbook.md, Delivery']
