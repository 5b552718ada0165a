import psutil
import pytest

from benchmarks.on_perdure import system
from benchmarks.workload import measure_growth
from perdure import Runtime, StoreError
from tests.runtime.observe import actors, cards, wait_for_event
from tests.runtime.puppet import PUPPET, call


async def test_the_benchmark_turn_takes_a_flat_5_kb_or_less(shared_ray, store):
    async with system(store) as turn:
        sizes = list((await measure_growth(turn, store, [100, 200, 400])).values())

    assert max(sizes) <= 5000
    assert sizes[-1] <= sizes[0] * 1.05


def test_a_full_disk_fails_commands_clearly_and_work_goes_on_once_there_is_room(
    shared_ray, store, stage
):
    with Runtime([PUPPET], store=store, pool_size=1) as runtime:
        chat = runtime.session(PUPPET, "s")
        chat.submit(stage.script([call("charge", gate="go")]))
        wait_for_event(chat, "tool/chunk")
        [writer] = actors("SessionActor")
        room = writer.rlimit(psutil.RLIMIT_FSIZE)
        writer.rlimit(psutil.RLIMIT_FSIZE, (0, room[1]))

        stage.open("go")
        with pytest.raises(StoreError, match="free space"):
            chat.submit("refused")
        writer.rlimit(psutil.RLIMIT_FSIZE, room)

        wait_for_event(chat, "turn/completed")
        assert cards(chat) == [("success", "charged"), ("completed", "Done")]
        assert len(stage.ledger("charge")) == 1
