"""Starting and ending `perdure chat`: the agent, the runtime, the terminal and the signals."""

import asyncio
import signal
import sys
from collections.abc import Callable

from rich.text import Text

from perdure.actors.agent.agent import Agent
from perdure.actors.errors import ConfigurationError
from perdure.checks import checked_session_id
from perdure.cli.activity import drawing
from perdure.cli.capture import diverted
from perdure.cli.chat import Chat
from perdure.cli.keyboard import Keyboard, open_keyboard
from perdure.cli.loading import chosen, load_agents
from perdure.cli.screen import Screen
from perdure.cli.transcript import Transcript
from perdure.models import DemoModel, model_name, resolve
from perdure.runtime import AsyncRuntime


def run_chat(
    app: str | None,
    name: str | None,
    model: str | None,
    runtime_for: Callable[[list[Agent]], AsyncRuntime],
    id: str,
    deploy: bool,
) -> None:
    checked_session_id(id)
    screen = Screen(sys.stdout)
    transcript = Transcript(screen)
    # Before APP is loaded, since a logging handler keeps the stream that it finds.
    with diverted(transcript.stray.append if screen.is_terminal else None):
        try:
            agent = chosen(load_agents(app, model), [] if name is None else [name])[0]
            runtime = runtime_for([agent])
            runtime._terms = runtime._terms._replace(deploy=deploy)
            keyboard = open_keyboard(screen)
            with keyboard.attached():
                ended_by = asyncio.run(_run(runtime, agent, model, id, transcript, keyboard))
        finally:
            transcript.draw()
    if ended_by:
        sys.exit(128 + ended_by)


async def _run(
    runtime: AsyncRuntime,
    agent: Agent,
    model: str | None,
    id: str,
    transcript: Transcript,
    keyboard: Keyboard,
) -> signal.Signals | None:
    """Returns the signal that ended the chat, if one did."""
    main = asyncio.current_task()
    chat: Chat | None = None
    ended_by: signal.Signals | None = None
    closing = False

    def on_signal(number: signal.Signals) -> None:
        nonlocal ended_by
        if closing or ended_by or (number == signal.SIGINT and chat and chat.take_ctrl_c()):
            return
        ended_by = number
        assert main is not None
        main.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal, number)

    definition = resolve(agent)
    try:
        await drawing(transcript, runtime.start(), lambda: "Starting")
        if (adopted := runtime._driver.adopted) and model:
            raise ConfigurationError(
                f"A live runtime holds this store and runs {agent.name} or its sub-agents, so "
                "--model would change them for everyone. Pass --deploy for that, or --store."
            )
        external = {tool.name for tool in definition.fixed_tools if tool.external}
        chat = Chat(runtime.session(agent, id), transcript, keyboard, external)
        used = "the live runtime's" if agent.name in adopted else model_name(agent)
        transcript.add(transcript.layout.note(f"agent {agent.name} · model {used} · session {id}"))
        if adopted:
            kept = (
                f"The live runtime keeps its own {', '.join(sorted(adopted))}, unless you --deploy."
            )
            transcript.add(transcript.layout.note(kept))
        elif keyboard.is_person and isinstance(definition.models[0], DemoModel):
            hint = (
                "The demo model is offline. Try any text, /slow for tools or /ask for a question."
            )
            transcript.add(transcript.layout.note(hint))
        ended_by = await chat.run()
    except asyncio.CancelledError:
        if ended_by is None:
            raise
    finally:
        closing = True
        try:
            transcript.draw(Text("Closing ", "dim"))
        finally:
            await runtime.close()
    return ended_by
