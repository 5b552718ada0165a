"""The official SDK, against a stand-in that checks its signatures."""

import json
import pickle

import pytest

from perdure import ConfigurationError
from perdure.knowledge import BailianKnowledge, Document, KnowledgeError, Retrieval, RetrieveConfig
from perdure.testing import LocalRuntime
from tests.knowledge.stand_ins import ACCESS_KEY_ID, ACCESS_KEY_SECRET, STALL, bailian
from tests.knowledge.support import Script, log_of, notes

METADATA = {"doc_id": "file_1", "_id": "chunk_1", "doc_name": "退款政策"}


@pytest.fixture
def connect(server, monkeypatch):
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", ACCESS_KEY_ID)
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", ACCESS_KEY_SECRET)
    server.answer = bailian(
        {"Text": "Unrelated", "Score": 0.2, "Metadata": {}},
        {"Text": "十四天内退款", "Score": 0.8, "Metadata": METADATA},
    )
    return lambda **options: BailianKnowledge("ws-1", "ix-1", **{"endpoint": server.url, **options})


def parameters(request):
    def value(text):
        try:
            return json.loads(text.lower() if text in ("True", "False") else text)
        except ValueError:
            return text

    return {name: value(text) for name, text in request.query.items()}


def test_every_option_is_sent(connect, server):
    base = connect(
        security_token="the-token",
        dense_similarity_top_k=0,
        sparse_similarity_top_k=30,
        rerank_model="gte-rerank",
        rerank_min_score=0.01,
        rerank_top_n=20,
        enable_rewrite=True,
        search_filters=[{"Name": "张三"}, {"Team": "Sales"}],
        save_retriever_history=True,
    )
    script = Script()
    with LocalRuntime([script.agent(Retrieval(base))]) as runtime:
        for text in ("Refunds?", "多久 & why?"):
            runtime.session("a", "s").call(text)

    assert "十四天内退款" in script.seen[0][-1]
    assert server.requests[-1].headers["x-acs-security-token"] == "the-token"
    assert parameters(server.requests[-1]) == {
        "IndexId": "ix-1",
        "Query": "多久 & why?",
        "DenseSimilarityTopK": 0,
        "SparseSimilarityTopK": 30,
        "EnableReranking": True,
        "Rerank": [{"ModelName": "gte-rerank"}],
        "RerankMinScore": 0.01,
        "RerankTopN": 20,
        "EnableRewrite": True,
        "Rewrite": [{"ModelName": "conv-rewrite-qwen-1.8b"}],
        "QueryHistory": [
            {"role": "user", "content": "Refunds?"},
            {"role": "assistant", "content": "Answer 1"},
        ],
        "SearchFilters": [{"Name": "张三"}, {"Team": "Sales"}],
        "SaveRetrieverHistory": True,
    }


def test_defaults(connect, server):
    base = connect()
    assert base.retrieve("q") == [Document("十四天内退款", 0.8, "退款政策", METADATA)]
    assert base.retrieve(" ") == []
    pickle.loads(pickle.dumps(base)).retrieve("q", RetrieveConfig(limit=50))
    connect(enable_reranking=False).retrieve("q")

    first, many, unranked = map(parameters, server.requests)
    assert first == {
        "IndexId": "ix-1",
        "Query": "q",
        "DenseSimilarityTopK": 100,
        "SparseSimilarityTopK": 100,
        "EnableReranking": True,
        "Rerank": [{"ModelName": "gte-rerank-hybrid"}],
        "RerankTopN": 5,
        "EnableRewrite": False,
        "SaveRetrieverHistory": False,
    }
    assert many["RerankTopN"] == 20
    assert [name for name in unranked if name.startswith("Rerank")] == []


def test_no_nodes_are_no_results(connect, server):
    server.answer = bailian()

    assert connect().retrieve("q") == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((200, {"Success": False, "Code": "Index.NotFound", "Message": "Gone"}), "NotFound: Gone"),
        ((200, {}), "did not report success"),
        ((200, {"Success": True, "Data": {"Nodes": [{"Text": "x"}]}}), "Score: Field required"),
        ((429, {"Code": "Throttling", "Message": "Slow down"}), "Slow down"),
        ((502, b"<html>Bad gateway</html>"), "Bailian at 127.0.0.1"),
        (STALL, "timed out"),
    ],
)
def test_failures_raise(connect, server, answer, message):
    server.always(*answer)

    with pytest.raises(KnowledgeError, match=message) as raised:
        connect(timeout=0.05 if answer == STALL else 60).retrieve("q")
    assert "Signature=" not in str(raised.value)


def test_a_refused_key_is_visible_and_stays_out_of_the_log(connect):
    script = Script()
    with LocalRuntime([script.agent(Retrieval(connect(access_key_secret="mistyped")))]) as runtime:
        (chat := runtime.session("a", "s")).call("One")

        assert "SignatureDoesNotMatch" in script.last
        assert notes(chat)[0].warning
        assert not any(each in log_of(chat) for each in (ACCESS_KEY_ID, "mistyped"))


@pytest.mark.parametrize(
    "options",
    [
        {"dense_similarity_top_k": 101},
        {"sparse_similarity_top_k": -1},
        {"rerank_min_score": 0},
        {"rerank_top_n": 21},
        {"rerank_top_n": 5, "enable_reranking": False},
        {"enable_rewrite": "no"},
        {"search_filters": {"Name": "Ada"}},
        {"endpoint": "http://127.0.0.1/api"},
        {"timeout": 0},
    ],
    ids=str,
)
def test_limits_are_checked_early(connect, options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        connect(**options)


def test_a_key_is_required(server):
    with pytest.raises(ConfigurationError, match="Set ALIBABA_CLOUD_ACCESS_KEY_ID"):
        BailianKnowledge("ws-1", "ix-1", endpoint=server.url)
