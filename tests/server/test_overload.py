"""More than the server can take is refused quickly, and within a cap on memory."""

import asyncio
import tracemalloc

import httpx
import pytest

from perdure import Agent, ConfigurationError, Limits
from perdure.cli.serving import limits_of
from perdure.server import create_app, intake
from perdure.testing import AsyncLocalRuntime
from tests.agent.local import until
from tests.server.client import ok, refusal

MIB = 2**20
JSON = {"content-type": "application/json"}
INJECT = "/api/sessions/chat/inject"


@pytest.fixture
async def client():
    async with AsyncLocalRuntime([Agent("demo", model="demo")]) as runtime:
        transport = httpx.ASGITransport(create_app(runtime))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            ok(await client.post(INJECT, json={"message": "warm"}))
            yield client


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


async def endless():
    while True:
        yield b" " * MIB
        await asyncio.sleep(0)


async def test_a_body_that_is_declared_too_large_is_not_read(client, peak):
    headers = {**JSON, "content-length": str(2**40)}

    status, error = refusal(await client.post(INJECT, content=endless(), headers=headers))

    assert (status, "body_bytes" in error) == (413, True)
    assert peak() < MIB


async def test_a_flood_of_endless_bodies_is_refused_and_the_server_goes_on(client, peak):
    flood = [client.post(INJECT, content=endless(), headers=JSON) for _ in range(100)]

    answers = await asyncio.gather(*flood)

    assert {each.status_code for each in answers} == {413, 503}
    assert {each.headers["retry-after"] for each in answers if each.status_code == 503} == {"1"}
    assert peak() < 200 * MIB  # each could hold 16 MiB
    ok(await client.post(INJECT, json={"message": "x" * 9_000_000}))


async def test_stalled_uploads_keep_no_small_request_out_and_are_given_up(client, monkeypatch):
    stalled = []

    async def stalling():
        yield b" " * 16 * MIB
        stalled.append(1)
        await asyncio.Event().wait()

    uploads = asyncio.gather(
        *(client.post(INJECT, content=stalling(), headers=JSON) for _ in "abcd")
    )
    await until(lambda: len(stalled) == 4)

    ok(await client.post(INJECT, json={"message": "small"}))
    assert (await client.post(INJECT, json={"message": "x" * MIB})).status_code == 503
    uploads.cancel()
    await asyncio.wait([uploads])
    monkeypatch.setattr(intake, "UPLOAD_SECONDS", 0.01)
    assert (await client.post(INJECT, content=stalling(), headers=JSON)).status_code == 408


async def test_a_burst_of_streams_does_not_get_past_their_limit():
    async with AsyncLocalRuntime(
        [Agent("demo", model="demo")], limits=Limits(streams=2)
    ) as runtime:
        transport = httpx.ASGITransport(create_app(runtime))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            opens = [asyncio.create_task(client.get("/api/sessions/a/stream")) for _ in range(20)]

            await until(lambda: sum(each.done() for each in opens) == 18)

            assert {each.result().status_code for each in opens if each.done()} == {503}
            for each in opens:
                each.cancel()
            await asyncio.wait(opens)


async def test_a_body_that_is_nested_without_end_is_refused(client):
    body = b'{"answer": ' + b"[" * MIB

    status, error = refusal(await client.post(INJECT, content=body, headers=JSON))

    assert (status, "nested" in error) == (400, True)


def test_limits_as_people_type_them():
    typed = ["queue_length=10", "Body-Bytes = 1,000,000", "streams=1_000"]

    assert limits_of(typed) == Limits(queue_length=10, body_bytes=10**6, streams=1000)
    for wrong in ("queue=10", "streams", "body_bytes=16MB"):
        with pytest.raises(ConfigurationError, match="The names are message_chars, "):
            limits_of([wrong])
