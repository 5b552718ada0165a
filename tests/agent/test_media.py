"""Images, audio and video: stored once, and given to the model whole."""

import random

import pytest

from perdure import Audio, Image, InputError, Limits, Text, Video, tool
from perdure.projections.media import Base64Source
from perdure.testing import ToolCall
from tests.agent.local import Script, logged, results

DATA = random.Random(0).randbytes(300_000)
PHOTO = Image.from_bytes(DATA, "image/png")


async def test_the_same_data_is_stored_once_whoever_brings_it(local):
    async def snap():
        return ["Taken", {"at": 1}, PHOTO]

    model = Script([ToolCall("snap"), ToolCall("snap")])
    chat = await local.start(model, tools=[snap])

    await chat.call([PHOTO, "Like this?", PHOTO], request_id="r")
    await chat.call([PHOTO, "Like this?", PHOTO], request_id="r")
    await chat.inject(PHOTO)

    stored = sum([len(str(event.payload)) async for event in chat.events()])
    assert len(DATA) * 4 / 3 < stored < len(DATA) * 1.4
    asked, _, result, _ = model.requests[-1].messages
    assert asked.content == (PHOTO, Text(text="Like this?"), PHOTO)
    assert (result.text, result.media) == ('Taken\n{"at":1}', [PHOTO])


async def test_two_tools_that_return_the_same_data_at_once_store_it_once(local):
    async def snap():
        return PHOTO

    chat = await local.start(Script([ToolCall("snap")] * 5), tools=[snap])

    await chat.call("hi")

    assert len(await logged(chat, "media/stored")) == 1


async def test_a_fork_has_the_data_after_a_restart_and_its_sources_deletion(local, tmp_path):
    (path := tmp_path / "Note.WAV").write_bytes(b"sound")
    clip = Video.from_url("https://example.com/a.mp4")
    chat = await local.start(model := Script())
    await chat.call([Audio.from_file(path), clip])
    await chat.fork("branch")
    log = await local.store.describe(chat._key)
    await local.store.delete(local.host._sessions[log.key].fence)

    await local.start(model)
    await (branch := local.session("branch")).call()

    sound, video = model.requests[-1].messages[0].media
    assert (sound.source.decoded(), sound.source.media_type[:6], video) == (
        b"sound",
        "audio/",
        clip,
    )
    source = (await branch.snapshot()).items[0].media[0].source
    assert (source.type, source.size, await branch.media(source.id)) == ("stored", 5, b"sound")
    with pytest.raises(InputError, match="holds no media"):
        await local.session("other").media(source.id)


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ([], "1 to 1,000 parts"),
        ([" "], "1 to 1,000 parts"),
        (["a", b"bytes"], "not bytes"),
        (Image(source=Base64Source(media_type="image/png", data="%%%")), "not base64"),
        (Image.from_bytes(b"", "image/png"), "must not be empty"),
        (Image.from_bytes(b"<p>", "text/html"), "not a media type"),
        (Image.from_bytes(b"x", "image/png\r\nX: y"), "not a media type"),
        (Image.from_url("photo.png"), "Use from_file"),
        ([PHOTO, PHOTO], "Give a larger one by its URL"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_bad_attachment_is_refused_and_stores_nothing(local, message, problem):
    chat = await local.start(Script(), limits=Limits(attachment_bytes=500_000))

    with pytest.raises(InputError, match=problem):
        await chat.call(message)

    assert [event async for event in chat.events()] == []


async def test_a_tool_whose_media_cannot_be_stored_says_that_it_ran(local):
    async def snap():
        return Image.from_bytes(b"", "image/png")

    chat = await local.start(Script(ToolCall("snap")), tools=[snap])

    await chat.call("hi")

    [(state, text)] = await results(chat)
    assert (state, text[:12]) == ("error", "The tool ran")


async def test_a_result_whose_media_cannot_be_stored_keeps_its_text(local):
    book = tool(lambda: ["Booking 17", PHOTO], name="book")
    chat = await local.start(
        Script(ToolCall("book")), tools=[book], limits=Limits(attachment_bytes=1000)
    )

    await chat.call("hi")

    [(state, text)] = await results(chat)
    assert state == "error"
    assert text.startswith("The tool ran, but its media is left out.")
    assert text.endswith("Booking 17")
