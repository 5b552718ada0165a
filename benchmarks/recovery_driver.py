"""The user's process in the recovery benchmark: `recovery_driver STORE [talk | fill N OPEN]`.

It starts a runtime with its defaults, and then answers each line of JSON on its input with one.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Sequence

from perdure import Agent, AsyncRuntime, AsyncSession, Message
from perdure.testing import FunctionModel

GREETING = "Hello"
CHUNK_SECONDS = 0.02
CROWD_CHUNK_SECONDS = 5  # so that the turns that have recovered leave the processor to the rest
POLL_SECONDS = 0.1
PATIENCE_SECONDS = 240
AT_ONCE = 64


async def model(messages: Sequence[Message]) -> AsyncIterator[str]:
    """Any message but the greeting gets an endless reply, slowing to that many seconds a chunk."""
    yield "Well"
    pause = CHUNK_SECONDS
    while messages[-1].text != GREETING:
        await asyncio.sleep(pause)
        yield " and"
        pause = min(4 * pause, float(messages[-1].text))


agent = Agent("talker", model=FunctionModel(model))


async def fill(runtime: AsyncRuntime, sessions: int, open_turns: int) -> None:
    """Each session gets a finished turn, and the first few a second one that stays open."""
    for say, message, count in [
        (AsyncSession.call, GREETING, sessions),
        (AsyncSession.submit, str(CROWD_CHUNK_SECONDS), open_turns),
    ]:
        chats = [runtime.session(agent, str(number)) for number in range(count)]
        for start in range(0, count, AT_ONCE):
            await asyncio.gather(*(say(chat, message) for chat in chats[start : start + AT_ONCE]))


async def next_chunk(chat: AsyncSession, since: float, of_a_new_call: bool) -> tuple[int, int]:
    """The two stamps between which the first chunk after `since` was committed.

    An event is stamped before its commit, and the session's next step after it. Reading stamps
    afterwards, unlike following 1,000 sessions, takes little from the recovery that it times.
    """
    seq, stamp, counts = 0, None, not of_a_new_call
    while True:
        async for event in chat.events(seq):
            seq = event.seq
            if stamp and event.occurred_at > stamp:
                return stamp, event.occurred_at
            if event.occurred_at > since:
                counts = counts or event.type == "model/dispatch"
                if counts and event.type == "model/chunk":
                    stamp = event.occurred_at
        await asyncio.sleep(POLL_SECONDS)


async def main(store: str, task: str = "", *counts: str) -> None:
    async with AsyncRuntime([agent], store=store) as runtime:
        if task == "talk":
            await runtime.session(agent, "0").submit(str(CHUNK_SECONDS))
        elif task == "fill":
            await fill(runtime, *map(int, counts))
        while line := await asyncio.to_thread(sys.stdin.readline):
            sessions, since, of_a_new_call = json.loads(line)
            # The latest is woken last, so this mostly waits for it.
            chats = [runtime.session(agent, str(number)) for number in reversed(range(sessions))]
            async with asyncio.timeout(PATIENCE_SECONDS):
                print(json.dumps([await next_chunk(chat, since, of_a_new_call) for chat in chats]))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
