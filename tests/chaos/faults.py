"""The faults. Each returns whether it reached a live process."""

import contextlib
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil

from tests.support import freeze, sigkill

PAUSE_SECONDS = (0.1, 1.0)
LONG_PAUSE_SECONDS = 13  # beyond the supervisor's patience with an actor


class Fault(NamedTuple):
    name: str
    deliver: Callable
    weight: float
    ends_runtime: bool = False


def one_actor(kind, system, random):
    victims = system.actors(kind)
    victims = [random.choice(victims)] if victims else []
    return lambda: victims


def raylet(system, _):
    return system.raylets


def whole_tree(system, _):
    return system.whole_tree


def kill(pick, system, random):
    sigkill(victims := freeze(pick(system, random)))
    return bool(victims)


def pause(pick, system, random):
    with _stopped(pick(system, random)) as victims:
        time.sleep(random.uniform(*PAUSE_SECONDS))
        return any(map(_is_stopped, victims))


def outlast_the_supervisor(system, random):
    """The next supervisor cannot learn what a silent actor holds, and has to go on without."""
    with _stopped(session_actor(system, random)) as victims:
        killed = kill(supervisor, system, random)
        time.sleep(LONG_PAUSE_SECONDS)
        return killed and any(map(_is_stopped, victims))


@contextlib.contextmanager
def _stopped(find):
    victims = freeze(find)
    try:
        yield victims
    finally:
        for process in victims:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def _is_stopped(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_STOPPED
    return False


session_actor = partial(one_actor, "SessionActor")
agent_actor = partial(one_actor, "AgentActor")
supervisor = partial(one_actor, "SupervisorActor")

# Those that cost ten seconds or more are rare.
KILL_TREE = Fault("SIGKILL whole tree", partial(kill, whole_tree), 3, ends_runtime=True)
BASIC = [
    Fault("SIGKILL session actor", partial(kill, session_actor), 18),
    Fault("SIGKILL agent actor", partial(kill, agent_actor), 18),
    Fault("SIGKILL supervisor", partial(kill, supervisor), 9),
    Fault("SIGKILL raylet", partial(kill, raylet), 2.5, ends_runtime=True),
    Fault("SIGSTOP session actor", partial(pause, session_actor), 14),
    Fault("SIGSTOP agent actor", partial(pause, agent_actor), 14),
    Fault("SIGSTOP supervisor", partial(pause, supervisor), 7),
    Fault("SIGSTOP raylet", partial(pause, raylet), 6),
    Fault("SIGSTOP whole tree", partial(pause, whole_tree), 7.5),
]
LONG_SILENCE = Fault("SIGSTOP session actor, SIGKILL supervisor", outlast_the_supervisor, 1)
FAULTS = [*BASIC, LONG_SILENCE, KILL_TREE]


def plan(count, random, kinds):
    """Each kind once, as far as `count` goes, and then by weight. The last kind comes last."""
    faults = kinds[:-1][: count - 1]
    faults += random.choices(kinds, [each.weight for each in kinds], k=count - 1 - len(faults))
    random.shuffle(faults)
    return [*faults, kinds[-1]]
