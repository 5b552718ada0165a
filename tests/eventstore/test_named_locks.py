"""What locks cost a server, and what they do when it drops them or their holder dies."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack

import pytest

from perdure.testing.contract.locking import enter
from tests.agent.local import until


class OnPostgres:
    def __init__(self, server):
        self._sql, self.new_url = server.sql, server.new_url

    def connections(self):
        return len(self._sql("SELECT 1 FROM pg_stat_activity WHERE application_name = 'perdure'"))

    def locks(self, url):
        return len(self._sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1"))

    def drop_locks(self, url):
        self._sql(
            "SELECT pg_terminate_backend(pid, 9000) FROM pg_locks WHERE locktype = 'advisory'"
        )


class OnValkey:
    def __init__(self, server):
        self._client, self.new_url = server.client, server.new_url

    def connections(self):
        return len(self._client.client_list())

    def locks(self, url):
        return self._client.hlen(f"{url.partition('=')[2]}:locks")

    def drop_locks(self, url):
        self._client.delete(f"{url.partition('=')[2]}:locks")


@pytest.fixture(params=["postgres", "valkey"])
def server(request):
    kind = OnPostgres if request.param == "postgres" else OnValkey
    return kind(request.getfixturevalue(request.param))


async def test_many_holders_and_waiters_share_a_connection_and_leave_nothing(server, opened):
    store, other = await opened(url := server.new_url()), await opened(url)
    names, before = [f"n-{n}" for n in range(120)], server.connections()

    async with AsyncExitStack() as held:
        for name in names:
            await held.enter_async_context(store.lock(name))
        waiters = [asyncio.create_task(enter(other, name)) for name in names * 2]
        await enter(other, "free")
        assert not any(each.done() for each in waiters)
        assert server.locks(url) == len(names)
        assert server.connections() <= before + 5  # the pool may fill up
        for each in waiters[20:]:
            each.cancel()
    await asyncio.gather(*waiters[:20])

    assert (server.locks(url), await store.hidden_damage()) == (0, [])


async def test_stores_on_one_server_do_not_share_their_locks(server, opened):
    async with (await opened(server.new_url())).lock("a"):
        await enter(await opened(server.new_url()), "a")


async def test_a_holder_that_lost_its_lock_warns_and_frees_no_other(server, opened, caplog):
    store, other = await opened(url := server.new_url()), await opened(url)

    async with AsyncExitStack() as later:
        async with store.lock("a"):
            server.drop_locks(url)
            await later.enter_async_context(other.lock("a"))
        assert (server.locks(url), "the lock a" in caplog.text.lower()) == (1, True)
    await enter(store, "a")


async def test_what_a_lost_holder_left_is_swept_up(server, opened):
    gone = await opened(url := server.new_url())
    async with gone.lock("a"):
        await gone.close()
    await enter(await opened(url), "b")

    assert server.locks(url) == 0


async def test_a_forked_child_does_not_keep_a_killed_holders_claim(server, opened, start):
    store = await opened(url := server.new_url())
    holder = start(
        """
        import asyncio, os, sys
        from perdure.eventstore.opening import open_store

        async def main():
            store = await open_store(sys.argv[1])
            await store.hold(await store.claim("parent"))
            if os.fork() == 0:
                print("forked")
            sys.stdin.read()
            os._exit(0)

        asyncio.run(main())
        """,
        url,
    )
    assert holder.stdout.readline() == "forked\n"
    assert (await store.owner()).alive

    os.kill(holder.pid, signal.SIGKILL)

    async def is_free():
        return not (await store.owner()).alive

    await until(is_free)
