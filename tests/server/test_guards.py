"""What is refused, and that the refusal names its cause."""

import httpx
import pytest

from perdure import Agent, AsyncRuntime, ConfigurationError, Limits
from perdure.server import create_app
from tests.server.client import Chat, ok, refusal
from tests.server.conftest import PARTNER, TOKEN

JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b'{"request_id": "r", "message": ', "not valid JSON: Expecting value at character 31"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        pytest.param(b"[" * 200_000, "not valid JSON", id="deep"),
        (b"", "must be a JSON object"),
        (b"[]", "must be a JSON object"),
        (b'{"message": "hi"}', "request_id: Field required"),
        (b'{"request_id": "r", "message": 5}', "message: Input should be a valid string"),
        (b'{"request_id": "r", "message": "hi", "requestId": "r"}', "requestId: Extra inputs"),
        (b'{"request_id": "r", "message": " "}', "The message is blank"),
        (b'{"request_id": "", "message": "hi"}', "request_id must be a string of 1 to 512"),
    ],
)
def test_a_bad_body(chat, body, cause):
    status, error = refusal(chat.http.post(f"{chat.path}/turns", content=body, headers=JSON))

    assert status == 400
    assert cause in error
    assert chat.snapshot()["seq"] == 0


def test_bodies_as_tools_really_save_them(chat):
    text = '{"message": "größe \\ud83d"}\r\n'
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        ok(chat.http.post(f"{chat.path}/inject", content=text.encode(encoding), headers=JSON))

    assert chat.texts() == ["größe \ufffd"] * 3


@pytest.mark.parametrize("headers", [{}, {"content-type": "text/plain"}])
def test_a_body_that_is_not_declared_as_json(chat, headers):
    response = chat.http.post(f"{chat.path}/inject", content='{"message": "hi"}', headers=headers)

    assert refusal(response) == (
        415,
        "Send the body as JSON, with 'Content-Type: application/json'.",
    )


@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_of_a_body(chat, chunked):
    def send(size):
        body = b'{"message": "hi"}'.ljust(size)
        content = iter([body]) if chunked else body
        return chat.http.post(f"{chat.path}/inject", content=content, headers=JSON)

    ok(send(Limits().body_bytes))
    for size in (Limits().body_bytes + 1, Limits().body_bytes * 2):
        status, error = refusal(send(size))
        assert (status, "the limit is 16,777,216 bytes" in error) == (413, True)


@pytest.mark.parametrize("cursor", ["other:1", "{id}:x", "{id}:-1", "{id}:999", "{id}:", "1" * 30])
def test_a_bad_cursor_is_refused_before_streaming(chat, cursor):
    ok(chat.post("/inject", message="hi"))
    cursor = cursor.format(id=chat.id)

    for response in (
        chat.get("/events", after=cursor),
        chat.get("/history", at=cursor),
        chat.get("/stream", after=cursor),
        chat.http.get(f"{chat.path}/stream", headers={"Last-Event-ID": cursor}),
    ):
        status, error = refusal(response)
        assert status == 400
        assert "is not a cursor" in error or "The log ends at event 3" in error


@pytest.mark.parametrize(
    ("path", "status", "cause"),
    [
        (
            "api/sessions/x/events?limit=257",
            400,
            "limit: Input should be less than or equal to 256",
        ),
        ("api/sessions/x/events?limit=0", 400, "limit"),
        ("api/sessions/x?before=soon", 400, "before"),
        ("api/sessions?limit=5001", 400, "limit"),
        ("api/sessions?agent=nobody", 400, "Choose from: puppet, demo"),
        ("api/sessions/%ff", 400, "session id"),
        ("api/sessions/%00", 400, "session id"),
        pytest.param("api/sessions/" + "x" * 513, 400, "1 to 512", id="long"),
        ("api/sessions/perdure:one-off:1", 400, "reserved"),
        ("api/nothing", 404, "no GET /api/nothing"),
        ("api/sessions/x/turns", 405, "no GET /api/sessions/x/turns"),
    ],
)
def test_a_bad_address(http, path, status, cause):
    got, error = refusal(http.get(path))

    assert got == status
    assert cause in error


@pytest.mark.parametrize(
    "host", ["localhost:1", "LOCALHOST", "127.0.0.2:1", "[::1]:1", "Named.example:1"]
)
def test_loopback_and_named_hosts_are_answered(http, host):
    ok(http.get("api/sessions", headers={"host": host, "origin": f"http://{host}"}))


@pytest.mark.parametrize("host", ["other.example", "localhost.example", "127.0.0.1.example", ""])
@pytest.mark.parametrize("path", ["", "api/sessions"])
def test_another_host_name_is_refused(http, host, path):
    status, error = refusal(http.get(path, headers={"host": host}))

    assert (status, "Host" in error) == (403, True)


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://other.example"},
        {"origin": "null"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"},
        {"sec-fetch-site": "cross-site"},
    ],
)
def test_another_page_can_neither_write_nor_read(connect, chat, headers):
    other = Chat(connect(headers=headers), chat.id)

    for response in (other.post("/inject", message="hi"), other.get("/stream"), other.delete()):
        status, error = refusal(response)
        assert (status, "Origin" in error) == (403, True)
    assert chat.texts() == []
    assert other.http.get("").status_code == 200, "a link to the page still works"


def test_a_named_origin_and_our_own_behind_a_proxy_are_let_in(connect):
    users = connect("/users", headers={"x-user": "someone"})
    proxied = {"origin": "https://chat.example", "sec-fetch-site": "same-origin"}

    ok(users.get("api/sessions", headers={"origin": PARTNER, "sec-fetch-site": "cross-site"}))
    ok(users.get("api/sessions", headers=proxied))


def test_a_token_guards_all_but_the_page_and_the_health_check(connect):
    locked = connect("/locked", headers={"host": "chat.example"})

    for given in (None, "Bearer wrong", TOKEN, f"Basic {TOKEN}", "Bearer é".encode()):
        headers = {"authorization": given} if given else {}
        for response in (
            locked.get("api/sessions", headers=headers),
            locked.post("api/sessions/x/turns", headers=headers, content="not even JSON"),
            locked.post("api/markdown", headers=headers),
        ):
            assert refusal(response)[0] == 401
            assert response.headers["www-authenticate"] == "Bearer"
    ok(locked.get("api/sessions", headers={"authorization": f"bearer {TOKEN}"}))
    ok(locked.get("healthz"))
    page = locked.get("")
    assert page.status_code == 200
    assert "default-src 'self'" in page.headers["content-security-policy"]


def test_users_are_kept_to_their_own_sessions(connect, chat):
    one, two = (Chat(connect("/users", headers={"x-user": n}), chat.id) for n in ("one", "two"))
    turn = ok(one.post("/turns", request_id="r", message="a secret"))["turnId"]
    before = one.until("completed")

    for response in (
        *(two.get(route) for route in ("", "/history", "/events", "/stream")),
        two.post("/turns", request_id="r", message="a secret"),
        two.post("/turns", request_id="r", message="a guess"),
        two.post("/turns", request_id="new", message="hi"),
        two.post("/steer", message="hi"),
        two.post("/inject", message="hi"),
        two.post("/answers", request_id="r", output="hi"),
        two.post("/approvals", request_id="r", approved=True),
        two.post("/reconcile", call_id="c", rerun=True),
        two.post("/interrupt"),
        two.post("/cancel"),
        two.post(f"/turns/{turn}/resume"),
        two.post("/fork", new_id="a copy"),
        two.delete(),
    ):
        assert refusal(response)[0] == 403, response.request.url
    assert one.snapshot() == before
    ok(one.post("/fork", new_id="z"))
    assert ok(one.http.get("api/sessions"))["sessions"] == [chat.id, "z"]
    assert ok(two.http.get("api/sessions"))["sessions"] == []


def test_a_stream_opened_early_does_not_show_what_another_user_then_creates(connect, chat):
    one, two = (Chat(connect("/users", headers={"x-user": n}), chat.id) for n in ("one", "two"))

    with two.stream() as stream:
        one.call("a secret")
        assert list(stream) == []


def test_a_session_without_a_user_is_no_users(connect, chat):
    chat.call("hello")

    assert refusal(Chat(connect("/users", headers={"x-user": "one"}), chat.id).get())[0] == 403


def test_the_user_function_can_refuse(connect):
    users = connect("/users")

    assert refusal(users.get("api/sessions"))[0] == 401
    lost = users.get("api/sessions", headers={"x-user": "lost"})
    assert refusal(lost) == (404, '{"code":"no such tenant"}')
    assert refusal(users.get("api/sessions", headers={"x-user": ""}))[0] == 401
    assert refusal(users.get("api/sessions", headers={"x-user": "banned"})) == (
        403,
        "You are banned.",
    )


async def test_a_runtime_that_is_not_open_answers_503():
    async def user(request):
        return "someone"

    app = create_app(AsyncRuntime([Agent("a", model="demo")]), user=user)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://x") as http:
        for path in ("/healthz", "/api/sessions", "/api/sessions/x/stream"):
            status, error = refusal(await http.get(path))
            assert (status, "not open" in error) == (503, True)


@pytest.mark.parametrize(
    "options",
    [
        {"user": "someone"},
        {"token": ""},
        {"token": "two words"},
        {"hosts": "chat"},
        {"hosts": ["chat.example:443"]},
        {"origins": PARTNER},
        {"origins": [f"{PARTNER}/"]},
        {"origins": ["*"]},
    ],
)
def test_settings_that_would_not_do_what_they_seem_to(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        create_app(AsyncRuntime([Agent("a", model="demo")]), **options)
