"""The agent behind the streaming benchmark. Its words are numbered, so a page can be timed."""

import asyncio
from collections.abc import AsyncIterator, Sequence

from perdure import Agent, Message
from perdure.testing import FunctionModel

CHUNK_SECONDS = 0.05


async def count_aloud(messages: Sequence[Message]) -> AsyncIterator[str]:
    for number in range(int(messages[-1].text)):
        await asyncio.sleep(CHUNK_SECONDS)
        yield f" word{number}"


talker = Agent("talker", model=FunctionModel(count_aloud))
