"""Which faults a history has, and when each strikes."""

import asyncio
from collections import Counter

# The chance at each opportunity, in a history that has the fault at all.
CHANCES = {
    "lost request": 0.03,
    "lost reply": 0.03,
    "late request": 0.02,
    "repeated request": 0.05,
    "slowness": 0.02,
    "store error": 0.03,
    "late commit": 0.08,
    "lost commit reply": 0.15,
    "crash": 0.04,
    "freeze": 0.03,
    "takeover": 0.01,
    "deploy": 0.02,
    "model error": 0.15,
    "tool error": 0.2,
}


class Faults:
    """Each seed has a few kinds, since all of them at once would keep each other from mattering."""

    def __init__(self, random):
        self.struck = Counter()
        self._random = random
        self._chances = {kind: each for kind, each in CHANCES.items() if random.random() < 0.4}
        self._jitter = random.choice([0.1, 0.3, 0.8])

    def stop(self):
        self._chances = {}

    def strike(self, kind):
        if (chance := self._chances.get(kind)) and self._random.random() < chance:
            self.struck[kind] += 1
            return True
        return False

    def latency(self):
        if self._random.random() > self._jitter:
            return 0
        return self.long_delay() if self.strike("slowness") else self._random.random() * 0.01

    def long_delay(self):
        """Mostly within a turn's time, and now and then past each timeout that actors have."""
        return self._random.random() * self._random.choice(
            [0.05, 0.05, 0.5, 0.5, 0.5, 3, 3, 20, 90]
        )

    async def delay(self):
        if seconds := self.latency():
            await asyncio.sleep(seconds)
