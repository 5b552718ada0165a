"""A conversation in AgentScope Studio, until you say `exit`.

Start Studio with `as_studio`, and open the project "Examples". STUDIO_URL names another address.
While Studio is down the terminal asks instead, and Studio is sent the messages once it is back.
"""

import os

from perdure import Agent, Runtime, TurnFailedError
from perdure.protocols.studio import Studio

helper = Agent("helper", model="demo")

if __name__ == "__main__":
    url = os.environ.get("STUDIO_URL", "http://localhost:3000")
    with (
        Runtime([helper], store="studio.db") as runtime,
        Studio(runtime, url, project="Examples", name="chat") as studio,
    ):
        chat = runtime.session(helper, "alice")
        while (said := studio.ask("Alice")).text.strip() != "exit":
            # A question that was open when the program last ended is still open.
            pending = chat.snapshot(limit=1).pending
            try:
                if pending and said.text.strip():
                    outcome = chat.respond(pending[0].request_id, said.text).wait()
                else:
                    outcome = chat.call(said.content)
            except TurnFailedError as error:
                print(error)
                continue
            print(f"helper: {outcome.pending[0].call.input if outcome.pending else outcome.text}")
