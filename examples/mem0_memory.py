"""An agent that remembers each user across sessions, in Mem0.

Set MEM0_API_KEY, or MEM0_API_TYPE=self-hosted and MEM0_API_BASE_URL. The platform extracts
memories in the background, so there Alice may be remembered only on the next run.
"""

import re

from perdure import Agent, Runtime
from perdure.knowledge import LongTermMemory, Mem0
from perdure.testing import FunctionModel


async def scripted(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini". It repeats what was recalled."""
    memories = re.findall(r"(.*)\n</passage>", messages[-1].text)
    yield f"I remember: {' '.join(memories)}" if memories else "I remember nothing about you."


waiter = Agent("waiter", model=FunctionModel(scripted), capabilities=[LongTermMemory(Mem0())])

if __name__ == "__main__":
    with Runtime([waiter], store="memory://") as runtime:
        for session, user, message in [
            ("monday", "alice", "I am vegetarian."),
            ("tuesday", "alice", "What should I order?"),
            ("wednesday", "bob", "What should I order?"),
        ]:
            chat = runtime.session(waiter, session, user=user)
            reply = chat.call(message).text
            warnings = [i.note.text for i in chat.snapshot().items if i.note and i.note.warning]
            print(f"{user}: {warnings[0] if warnings else reply}")
