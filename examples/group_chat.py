"""Three agents discuss in a hub, and each remembers what the others said."""

from perdure import Agent, Runtime
from perdure.teams import MsgHub
from perdure.testing import FunctionModel


async def counting(messages):
    """Stands in for a model such as "openai:gpt-4.1-mini"."""
    yield f"I have heard {sum(each.role == 'user' for each in messages)} messages."


def panellist(name: str) -> Agent:
    return Agent(name, model=FunctionModel(counting), instructions=f"You are the {name}.")


panel = MsgHub(
    "panel", map(panellist, ["optimist", "sceptic", "judge"]), announcements=["One sentence each."]
)

if __name__ == "__main__":
    with Runtime([panel], store="memory://") as runtime:
        room = runtime.session(panel, "monday")
        print(*room.call("Should we ship?").text.split("\n\n"), sep="\n")
        # -> optimist: I have heard 2 messages.
        # -> sceptic: I have heard 3 messages.
        # -> judge: I have heard 4 messages.
        print(room.call("@optimist, a last word?").text)
        # -> optimist: I have heard 5 messages.
