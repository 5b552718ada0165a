"""Showing images, audio and video, and attaching images."""

from base64 import b64encode

from playwright.sync_api import expect

from tests.server.client import ok
from tests.server.skilled import png

PASTE = """(box, bytesOrSize) => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File([new Uint8Array(bytesOrSize)], "shot.png", {type: "image/png"}));
  box.dispatchEvent(new ClipboardEvent("paste", {clipboardData, cancelable: true}));
}"""
RECORD = """async () => {
  const canvas = document.createElement("canvas");
  const recorder = new MediaRecorder(canvas.captureStream(), {mimeType: "video/webm"});
  const parts = [];
  recorder.ondataavailable = ({data}) => parts.push(data);
  recorder.start(10);
  while (new Blob(parts).size < 500) {
    canvas.getContext("2d").fillRect(parts.length, 0, 9, 9);
    await new Promise(requestAnimationFrame);
  }
  await new Promise((done) => { recorder.onstop = done; recorder.stop(); });
  return [...new Uint8Array(await new Blob(parts).arrayBuffer())];
}"""


def attach(tab, data, type="image/png"):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach an image").click()
    chooser.value.set_files({"name": "photo.png", "mimeType": type, "buffer": data})


def block(kind, media_type, data):
    source = {"type": "base64", "media_type": media_type, "data": b64encode(data).decode()}
    return {"type": kind, "source": source}


def test_a_tools_media_is_shown_and_an_address_is_only_linked(skilled):
    skilled.send("ponder")
    skilled.until_turns(1)
    expect(skilled(".thinking")).to_have_count(1)
    expect(skilled.replies.first).to_be_hidden()
    picture, drawing = skilled(".tool img").first, skilled(".tool img").nth(1)
    expect(picture).to_have_js_property("naturalWidth", 240)
    expect(drawing).to_have_js_property("complete", True)
    assert drawing.get_attribute("src").startswith("data:")  # which has no origin
    expect(skilled(".tool audio")).to_have_js_property("duration", 1)
    expect(skilled(".file a")).to_have_attribute("href", "http://localhost:9/remote.png")


def test_a_video_plays_and_what_cannot_be_shown_can_be_saved(skilled):
    film = block("video", "video/webm", bytes(skilled.page.evaluate(RECORD)))
    odd = block("image", "image/x-odd+xml", b"<html/>")
    link = {"type": "image", "source": {"type": "url", "url": "javascript://%0Aalert(1)"}}
    ok(skilled.api.post("/inject", message=[film, odd, link]))
    expect(skilled("video")).to_have_js_property("videoWidth", 300)
    expect(skilled(".gallery a")).to_have_text(["Download"])


def test_a_failed_fetch_can_be_tried_again(skilled):
    skilled.expects_failed_requests = True
    skilled.page.route("**/media/*", lambda route: route.abort(), times=1)
    ok(skilled.api.post("/inject", message=[block("image", "image/png", png())]))
    skilled.button("Not loaded. Try again").click()
    expect(skilled(".user img")).to_have_js_property("naturalWidth", 240)


def test_images_are_attached_pasted_removed_and_sent_without_text(skilled):
    attach(skilled, b"text", "text/plain")
    expect(skilled("#refusal")).to_have_text("Only images can be attached.")
    attach(skilled, png(10))
    skilled.box.evaluate(PASTE, 10 * 2**20)
    expect(skilled("#refusal")).to_contain_text("10 MB in all")
    skilled.box.evaluate(PASTE, list(png(20)))
    expect(skilled("#attachments img")).to_have_count(2)
    skilled.button("Remove the image").first.click()
    skilled.button("Send").click()
    expect(skilled.replies).to_have_text(["Heard '' with 1 media."])
    expect(skilled(".user img")).to_have_js_property("naturalWidth", 20)
    expect(skilled(".bubble")).to_be_hidden()
    expect(skilled("#attachments")).to_be_hidden()
    expect(skilled("#title")).to_have_text("Untitled conversation")


def test_an_image_whose_acknowledgement_was_lost_cannot_double(skilled):
    def lose_the_reply(route):
        route.fetch()
        route.abort()

    skilled.expects_failed_requests = True
    skilled.page.route("**/turns?*", lose_the_reply, times=1)
    attach(skilled, png())
    skilled.button("Send").click()
    expect(skilled("#refusal")).to_contain_text("did not confirm")
    skilled.refresh()
    attach(skilled, png())
    skilled.button("Send").click()
    expect(skilled("#attachments")).to_be_hidden()
    assert len(skilled.api.snapshot()["turns"]) == 1
