"""A knowledge base in Alibaba Cloud's Bailian (Model Studio), on the official SDK."""

import json
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from pydantic import BaseModel

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError
from perdure.knowledge.clients import Lazy, guarded
from perdure.knowledge.contracts import Document, Knowledge, KnowledgeError, RetrieveConfig
from perdure.models.adapter import present

_ENDPOINT = "bailian.cn-beijing.aliyuncs.com"
_MOST_RERANKED = 20


class _Node(BaseModel):
    Text: str = ""
    Score: float
    Metadata: dict[str, Any] = {}


class _Nodes(BaseModel):
    Nodes: list[_Node] = []


class BailianKnowledge(Knowledge):
    """It only retrieves: documents are managed in Bailian's console.

    Args:
        access_key_id: By default `ALIBABA_CLOUD_ACCESS_KEY_ID`.
        access_key_secret: By default `ALIBABA_CLOUD_ACCESS_KEY_SECRET`.
        security_token: For temporary keys. By default `ALIBABA_CLOUD_SECURITY_TOKEN`.
        endpoint: A host, which is reached by HTTPS, or a URL without a path.
        rerank_min_score: By default the index's own.
        rerank_top_n: By default the retrieval's limit, up to 20.
        enable_rewrite: Whether the query is rewritten with the history, which is then sent.
        timeout: Seconds to connect, and to wait for an answer.
    """

    def __init__(
        self,
        workspace_id: str,
        index_id: str,
        *,
        access_key_id: str | None = None,
        access_key_secret: str | None = None,
        security_token: str | None = None,
        endpoint: str = _ENDPOINT,
        dense_similarity_top_k: int = 100,
        sparse_similarity_top_k: int = 100,
        enable_reranking: bool = True,
        rerank_model: str = "gte-rerank-hybrid",
        rerank_min_score: float | None = None,
        rerank_top_n: int | None = None,
        enable_rewrite: bool = False,
        rewrite_model: str = "conv-rewrite-qwen-1.8b",
        search_filters: Sequence[Mapping[str, Any]] = (),
        save_retriever_history: bool = False,
        timeout: float = 60,
    ) -> None:
        validation.require("BailianKnowledge", "bailian", "alibabacloud_bailian20231229")
        self._workspace_id = validation.text(workspace_id, "workspace_id")
        self._keys = _keys(access_key_id, access_key_secret, security_token)
        self._protocol, self._host = _address(endpoint)
        self._timeout_ms = int(validation.number(timeout, "timeout", 0.001, 240) * 1000)
        self._client: Lazy[Any] = Lazy()
        # Each is at most 100, so their sum is within its limit of 200.
        dense = validation.whole(dense_similarity_top_k, "dense_similarity_top_k", 0, 100)
        sparse = validation.whole(sparse_similarity_top_k, "sparse_similarity_top_k", 0, 100)
        if not dense + sparse:
            raise ConfigurationError("With both top_k at 0, nothing is found. Raise one.")
        if rerank_min_score is not None:
            validation.number(rerank_min_score, "rerank_min_score", 0.01, 1)
        if rerank_top_n is not None:
            validation.whole(rerank_top_n, "rerank_top_n", 1, _MOST_RERANKED)
        if not enable_reranking and (rerank_min_score or rerank_top_n):
            raise ConfigurationError("rerank_min_score and rerank_top_n need enable_reranking.")
        rerank = [{"ModelName": validation.text(rerank_model, "rerank_model")}]
        rewrite = [{"ModelName": validation.text(rewrite_model, "rewrite_model")}]
        self._parameters = present(
            IndexId=validation.text(index_id, "index_id"),
            DenseSimilarityTopK=dense,
            SparseSimilarityTopK=sparse,
            EnableReranking=validation.flag(enable_reranking, "enable_reranking"),
            Rerank=rerank if enable_reranking else None,
            RerankMinScore=rerank_min_score,
            RerankTopN=rerank_top_n,
            EnableRewrite=validation.flag(enable_rewrite, "enable_rewrite"),
            Rewrite=rewrite if enable_rewrite else None,
            SearchFilters=_filters(search_filters) or None,
            SaveRetrieverHistory=validation.flag(save_retriever_history, "save_retriever_history"),
        )

    def search(self, query: str, config: RetrieveConfig) -> list[Document]:
        parameters = {**self._parameters, "Query": query}
        if parameters["EnableReranking"]:  # left out, it is 5 whatever the limit
            parameters.setdefault("RerankTopN", min(config.limit, _MOST_RERANKED))
        if parameters["EnableRewrite"]:
            parameters["QueryHistory"] = [
                {"role": each.role, "content": each.text}
                for each in config.history
                if each.role in ("user", "assistant") and each.text
            ]
        service = f"Bailian at {self._host}"
        return guarded(service, self._keys.values(), lambda: self._retrieve(parameters))

    def _retrieve(self, parameters: dict[str, Any]) -> list[Document]:
        client = self._client.get(self._connect)
        from alibabacloud_bailian20231229.models import RetrieveRequest
        from alibabacloud_tea_util.models import RuntimeOptions

        request = RetrieveRequest().from_map(parameters)
        for name in ("rerank", "rewrite", "query_history"):  # or they would be sent as []
            setattr(request, name, getattr(request, name) or None)
        runtime = RuntimeOptions(read_timeout=self._timeout_ms, connect_timeout=self._timeout_ms)
        try:
            body = client.retrieve_with_options(self._workspace_id, request, {}, runtime).body
        except Exception as error:
            # The SDK's wrapper describes the whole signed request.
            raise getattr(error, "inner_exception", None) or error from None
        if not body.success:  # such a refusal comes with the status 200
            raise KnowledgeError(
                f"It did not report success: {body.code}: {body.message} "
                f"(request {body.request_id})"
            )
        nodes = _Nodes.model_validate(body.to_map().get("Data", {})).Nodes
        return [Document(each.Text, each.Score, _source(each), each.Metadata) for each in nodes]

    def _connect(self) -> Any:
        from alibabacloud_bailian20231229.client import Client
        from alibabacloud_tea_openapi.models import Config

        return Client(Config(**self._keys, endpoint=self._host, protocol=self._protocol))


def _keys(id: str | None, secret: str | None, token: str | None) -> dict[str, str]:
    keys = {
        "access_key_id": validation.credential(id, "ALIBABA_CLOUD_ACCESS_KEY_ID"),
        "access_key_secret": validation.credential(secret, "ALIBABA_CLOUD_ACCESS_KEY_SECRET"),
    }
    if not all(keys.values()):
        raise ConfigurationError(
            "Bailian needs an access key. Set ALIBABA_CLOUD_ACCESS_KEY_ID and "
            "ALIBABA_CLOUD_ACCESS_KEY_SECRET."
        )
    # The environment's token belongs to the environment's key.
    if token or not id:
        token = validation.credential(token, "ALIBABA_CLOUD_SECURITY_TOKEN")
    return keys | present(security_token=token or None)


def _address(endpoint: str) -> tuple[str, str]:
    url = endpoint if "://" in validation.text(endpoint, "endpoint") else f"https://{endpoint}"
    parts = urlsplit(validation.url(url, "endpoint", _ENDPOINT))
    if parts.path or parts.query or "@" in parts.netloc:
        raise ConfigurationError(f"endpoint has no path and no login. Give one like {_ENDPOINT}.")
    return parts.scheme, parts.netloc


def _filters(filters: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    try:
        if isinstance(filters, list | tuple) and all(isinstance(f, Mapping) for f in filters):
            return list(json.loads(json.dumps([dict(each) for each in filters])))
    except (TypeError, ValueError):
        pass
    raise ConfigurationError("search_filters is a list of JSON maps, such as [{'Name': 'Ada'}].")


def _source(node: _Node) -> str:
    names = (node.Metadata.get(name) for name in ("doc_name", "title", "doc_id", "_id"))
    return str(next(filter(None, names), ""))
