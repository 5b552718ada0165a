"""The local knowledge base, with a real embedding model."""

import io
import pickle
import shutil
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import pytest
from pypdf import PdfWriter

from perdure import Agent, ConfigurationError, InputError
from perdure.actors import validation
from perdure.knowledge import (
    BailianKnowledge,
    KnowledgeError,
    LocalEmbedder,
    LocalKnowledge,
    LocalMemory,
    LongTermMemory,
    Mem0,
    OpenAIEmbedder,
    Retrieval,
    RetrieveConfig,
    passages,
)
from tests.knowledge.stand_ins import KEY
from tests.knowledge.support import pdf

HANDBOOK = """---
title: Handbook
---
# Shop

## Refunds

You get your money back within 14 days of returning an item.
The café handles returns too.

```sh
# no heading
```

Delivery
--------

Parcels arrive in three working days.

## Dogs are welcome
"""


@pytest.fixture
def base(tmp_path, embedder):
    return LocalKnowledge(tmp_path / "index" / "knowledge.db", embedder=embedder)


@pytest.fixture
def docs(tmp_path):
    (docs := tmp_path / "docs" / "more").mkdir(parents=True)
    (docs.parent / "handbook.md").write_text(HANDBOOK)
    (docs / "wifi.TXT").write_text("The wireless network's password is on the fridge.")
    (docs / "oven.pdf").write_bytes(pdf("Unpack the oven.", "", "Bake bread at 220 degrees."))
    (docs / ".draft.md").write_text("Hidden")
    (docs / "logo.png").write_bytes(b"\x89PNG")
    return docs.parent


def everything(base):
    return sorted(
        (each.source, each.text) for each in base.search("all", RetrieveConfig(limit=100))
    )


def test_questions_find_their_passage_by_meaning(base, docs):
    def best(question):
        return base.retrieve(question, RetrieveConfig(limit=1, score_threshold=0.3))[0].source

    assert base.ingest(docs) == 3

    assert best("Can I be reimbursed?") == "handbook.md, Shop > Refunds"
    assert best("How long does shipping take?") == "handbook.md, Shop > Delivery"
    assert best("How do I get on the wifi?") == "more/wifi.TXT"
    assert best("What temperature for a loaf?") == "more/oven.pdf, page 3"
    assert best("May I bring my puppy?") == "handbook.md"
    assert base.retrieve("Who won the 1966 World Cup?") == []
    assert len(everything(base)) == 7


def test_ingesting_again_replaces_and_removes(base, docs, tmp_path, embedder):
    base.ingest(docs)
    base.add("Closed on Sundays.", source="hours", metadata={"team": "sales"})
    assert base.ingest(docs) == 0

    (docs / "handbook.md").write_text("Refunds take 30 days.")
    (docs / "more" / "oven.pdf").unlink()
    assert base.ingest(docs) == 2
    assert base.remove(docs / "more") == 1
    assert everything(base) == [
        ("handbook.md", "Refunds take 30 days."),
        ("hours", "Closed on Sundays."),
    ]
    assert base.retrieve("Closed on Sundays.")[0].metadata == {"team": "sales"}
    assert [base.remove("hours"), base.remove("hours"), base.remove("")] == [1, 0, 0]

    for folder in ("docs", "index"):
        shutil.move(tmp_path / folder, tmp_path / "moved" / folder)
    moved = LocalKnowledge(tmp_path / "moved/index/knowledge.db", embedder=embedder)
    assert moved.ingest(tmp_path / "moved/docs/handbook.md") == 0


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + HANDBOOK.replace("\n", "\r\n"),
        HANDBOOK.replace("\n", "\r"),
        HANDBOOK.replace("\n", " \t\n") + "\n\n",
        unicodedata.normalize("NFD", HANDBOOK).rstrip(),
        HANDBOOK.replace("## ", "##\xa0"),
    ],
    ids=["windows", "cr", "trailing spaces", "decomposed", "no-break spaces"],
)
def test_text_reads_the_same_however_it_is_saved(base, docs, saved):
    base.ingest(docs / "handbook.md")
    (docs / "handbook.md").write_bytes(saved.encode())

    assert base.ingest(docs / "handbook.md") == 0


def test_the_end_of_a_long_text_is_found(base):
    filler = "The committee met and approved the minutes of its last meeting. " * 40
    base.add(f"{filler}\n\nThe spare key is under the flowerpot. {'钥匙' * 200}", source="long")

    assert "flowerpot" in base.retrieve("Where is the spare key?")[0].text
    assert max(len(text) for _, text in everything(base)) <= 4 * 160


def test_text_without_a_break_is_cut_whole():
    text = "数据库迁移" * 4000 + "x" * 20_000
    parts = passages.cut(passages.sections(text, markdown=False), 160, 0)

    assert "".join(each.text for each in parts) == text


def locked():
    writer = PdfWriter(io.BytesIO(pdf("Secret")))
    writer.encrypt("password")
    writer.write(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt", "Café".encode("utf-16"), "a.txt is not UTF-8 text. .* save it as UTF-8"),
        ("a.pdf", b"<html>", "a.pdf cannot be read as a PDF"),
        ("a.pdf", pdf(""), "a.pdf holds no text. .* OCR"),
        ("a.pdf", locked(), "a.pdf needs a password"),
    ],
    ids=["utf-16", "damaged", "scan", "locked"],
)
def test_a_bad_file_is_named_and_the_others_are_read(base, tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    (tmp_path / "b.txt").write_text("Fine.")

    with pytest.raises(InputError, match=f"1 of 2 files were not read.\n.*{message}"):
        base.ingest(tmp_path)
    assert everything(base) == [("b.txt", "Fine.")]


def test_a_wrong_path_is_an_error(base, tmp_path, embedder):
    with pytest.raises(KnowledgeError, match="is not on this machine"):
        base.retrieve("q")
    with pytest.raises(InputError, match="no file or folder"):
        base.ingest(tmp_path / "missing")
    with pytest.raises(InputError, match="has no file that ends in"):
        base.ingest(tmp_path)
    with pytest.raises(ConfigurationError, match="database file"):
        LocalKnowledge(tmp_path)
    with pytest.raises(ConfigurationError, match=r"must hold onnx/model\.onnx"):
        LocalEmbedder(tmp_path)
    (tmp_path / "notes.md").write_text(HANDBOOK)
    with pytest.raises(KnowledgeError, match="not a database"):
        LocalKnowledge(tmp_path / "notes.md", embedder=embedder).retrieve("q")


def test_writers_share_a_new_file(base):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: base.add(f"Note {n}", source=str(n % 4)), range(16)))

    assert [source for source, _ in everything(base)] == ["0", "1", "2", "3"]


def test_an_endpoint_embeds_in_batches(server, embedder, tmp_path):
    def answer(request):
        rows = enumerate(embedder.embed(request.body["input"]))
        return 200, {"data": [{"index": at, "embedding": each} for at, each in rows][::-1]}

    server.answer = answer
    remote = OpenAIEmbedder("small", base_url=f"{server.url}/v1", api_key=KEY, batch_size=3)
    base = LocalKnowledge(tmp_path / "k.db", embedder=remote)
    base.add(HANDBOOK, source="h", markdown=True)
    base = pickle.loads(pickle.dumps(base))

    assert base.retrieve("When do parcels arrive?")[0].source == "h, Shop > Delivery"
    assert [len(each.body["input"]) for each in server.requests] == [3, 1, 1]
    assert server.requests[0].path == "/v1/embeddings"
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    with pytest.raises(KnowledgeError, match=r"embedded with small .*not all-MiniLM-L6-v2"):
        LocalKnowledge(tmp_path / "k.db", embedder=embedder).retrieve("q")

    for status, body, message in [
        (401, {"error": {"message": f"Wrong key {KEY}"}}, r"Wrong key \*\*\*"),
        (200, {"data": []}, "0 vectors for 1 texts"),
        (200, {"data": [{"embedding": [0, 0]}]}, "zero or invalid"),
        (200, {"detail": "Loading"}, "not in the documented form"),
    ]:
        server.always(status, body)
        with pytest.raises(KnowledgeError, match=message):
            base.add("Changed.", source="h")
    server.answer = answer
    assert len(everything(base)) == 4


@pytest.mark.parametrize(
    ("make", "extra"),
    [
        (LocalKnowledge, "knowledge,onnx"),
        (LongTermMemory, "knowledge,onnx"),
        (LocalEmbedder, "onnx"),
        (Mem0, "mem0"),
        (lambda: BailianKnowledge("w", "i"), "bailian"),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, make, extra):
    monkeypatch.setattr(validation, "find_spec", lambda name: None)

    with pytest.raises(ConfigurationError, match=rf"pip install 'perdure\[{extra}\]'"):
        make()


def test_another_process_unpickles_the_capabilities_and_shares_their_files(
    base, tmp_path, embedder, scripts
):
    memory = LocalMemory(tmp_path / "memory.db", embedder=embedder)
    base.add("Refunds take 14 days.", source="terms")
    agent = Agent("a", model="demo", capabilities=[Retrieval(base), LongTermMemory(memory)])
    (tmp_path / "agent").write_bytes(cloudpickle.dumps(agent))

    printed = scripts.run("""
        import os, pathlib, pickle, sys
        from perdure.testing import LocalRuntime

        os.environ.pop("ORT_DISABLE_TELEMETRY")
        agent = pickle.loads(pathlib.Path("agent").read_bytes())
        print({"apsw", "onnxruntime", "pypdf", "alibabacloud_bailian20231229"} & set(sys.modules))
        with LocalRuntime([agent]) as runtime:
            (chat := runtime.session(agent, "s", user="ada")).call("How long do refunds take?")
            print(chat.snapshot().items[1].note.entries[0].label)
        print(os.environ["ORT_DISABLE_TELEMETRY"])
    """)

    assert printed.splitlines() == ["set()", "terms", "1"]
    assert memory.recall("ada", "refunds")
