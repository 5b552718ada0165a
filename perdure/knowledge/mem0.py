"""Mem0, hosted or self-hosted, over its HTTP API. Its SDK, and so its telemetry, is not used."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from urllib.parse import quote

from pydantic import BaseModel, TypeAdapter

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError
from perdure.knowledge.clients import Lazy, guarded
from perdure.knowledge.contracts import (
    MOST_RESULTS,
    Document,
    KnowledgeError,
    MemoryEntry,
    MemoryStore,
)
from perdure.models.endpoint import Endpoint

if TYPE_CHECKING:
    from httpx2 import Client


class _Api(NamedTuple):
    url: str
    add: str
    search: str


_PLATFORM = _Api("https://api.mem0.ai", "/v3/memories/add/", "/v3/memories/search/")
_SELF_HOSTED = _Api("http://localhost:8000", "/memories", "/search")

_ADVICE = {
    401: " Check MEM0_API_KEY.",
    403: " Check MEM0_API_KEY.",
    404: " Check MEM0_API_BASE_URL and MEM0_API_TYPE.",
}


class _Memory(BaseModel):
    id: str | None = None
    memory: str
    score: float | None = None
    user_id: str | None = None
    metadata: dict[str, Any] | None = None


class Mem0(MemoryStore):
    """Mem0 extracts facts from what it is sent. Its `user_id` is the session's user.

    Args:
        api_key: By default `MEM0_API_KEY`. A self-hosted server may need none.
        base_url: By default `MEM0_API_BASE_URL`, or the platform's.
        api_type: By default `MEM0_API_TYPE`, or `platform`.
        agent_id: Narrows a user's memories on a self-hosted server.
        app_id: Narrows them on the platform.
        run_id: Narrows them on either.
        metadata: Stored with each memory.
        infer: False stores messages word for word.
        timeout: Seconds to connect, and to wait for an answer.
    """

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        api_type: Literal["platform", "self-hosted"] | None = None,
        agent_id: str | None = None,
        app_id: str | None = None,
        run_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        infer: bool = True,
        timeout: float = 60,
    ) -> None:
        validation.require("Mem0", "mem0", "httpx2")
        kind = api_type or os.environ.get("MEM0_API_TYPE") or "platform"
        hosted = validation.choice(kind, "MEM0_API_TYPE", "platform", "self-hosted") == "platform"
        self._api = _PLATFORM if hosted else _SELF_HOSTED
        url = base_url or os.environ.get("MEM0_API_BASE_URL") or ""
        if not (url or hosted):
            raise ConfigurationError(
                f"A self-hosted Mem0 needs MEM0_API_BASE_URL, such as {self._api.url}."
            )
        url = validation.url(url or self._api.url, "MEM0_API_BASE_URL", self._api.url)
        self._endpoint = Endpoint(url, validation.credential(api_key, "MEM0_API_KEY"))
        if hosted and not self._endpoint.key:
            raise ConfigurationError(
                "Mem0's platform needs a key. Set MEM0_API_KEY, or, for a server of your own, "
                "MEM0_API_TYPE=self-hosted."
            )
        if hosted and agent_id is not None:
            raise ConfigurationError(
                "With an agent_id, Mem0's platform files what the agent told a user under no "
                "user. Keep agents apart with app_id."
            )
        if not hosted and app_id is not None:
            raise ConfigurationError("A self-hosted Mem0 has no app_id. Use agent_id.")
        ids = {"agent_id": agent_id, "app_id": app_id, "run_id": run_id}
        self._ids = {name: _literal(id, name) for name, id in ids.items() if id is not None}
        try:
            self._metadata = json.loads(json.dumps(dict(metadata or {}), allow_nan=False))
        except (TypeError, ValueError):
            raise ConfigurationError("metadata must be a mapping that JSON can hold.") from None
        if taken := self._metadata.keys() & {"user_id", *ids}:
            raise ConfigurationError(f"metadata cannot set {min(taken)}, which scopes a memory.")
        self._infer = validation.flag(infer, "infer")
        self._timeout = validation.number(timeout, "timeout", 0.001, 240)
        self._client: Lazy[Client] = Lazy()

    def record(self, user: str, entries: Sequence[MemoryEntry]) -> None:
        messages = [{"role": each.role, "content": each.text} for each in entries]
        body = {"messages": messages, "metadata": self._metadata, "infer": self._infer}
        body |= self._scope(user)
        if entries:
            guarded(self._service, self._endpoint.secrets, lambda: self._add(body))

    def recall(self, user: str, query: str, limit: int = 5) -> list[Document]:
        scope, limit = self._scope(user), validation.whole(limit, "limit", 1, MOST_RESULTS)
        if not query.strip():
            return []
        return guarded(
            self._service, self._endpoint.secrets, lambda: self._search(query, scope, limit)
        )

    @property
    def _service(self) -> str:
        return f"Mem0 at {self._endpoint.address}"

    def _scope(self, user: str) -> dict[str, str]:
        return {"user_id": _literal(user, "user"), **self._ids}

    def _add(self, body: dict[str, Any]) -> None:
        match answer := self._post(self._api.add, body):
            case {"status": "FAILED"}:
                pass
            case list() | {"results": list()} | {"event_id": str()}:
                return
        raise KnowledgeError(f"It did not accept the messages: {json.dumps(answer)}")

    def _search(self, query: str, scope: dict[str, str], limit: int) -> list[Document]:
        filters: dict[str, Any] = scope
        if self._api == _PLATFORM and len(scope) > 1:
            filters = {"AND": [{name: id} for name, id in scope.items()]}
        answer = self._post(self._api.search, {"query": query, "filters": filters, "top_k": limit})
        rows = answer.get("results") if isinstance(answer, dict) else answer
        if not isinstance(rows, list):
            raise KnowledgeError(f"Its answer has no results: {json.dumps(answer)}")
        found = TypeAdapter(list[_Memory]).validate_python(rows)
        if any(each.user_id not in (None, scope["user_id"]) for each in found):
            raise KnowledgeError(
                "It answered with another user's memories, so none was used. "
                "Upgrade the server to one that takes user_id in filters."
            )
        return [
            Document(each.memory, each.score or 0.0, "", {**(each.metadata or {}), "id": each.id})
            for each in found[:limit]
        ]

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        response = self._client.get(self._connect).post(self._endpoint.url + path, json=body)
        if not response.is_success:
            advice = _ADVICE.get(response.status_code, "")
            raise KnowledgeError(f"It answered {response.status_code}.{advice} {response.text}")
        try:
            return response.json()
        except ValueError:
            raise KnowledgeError("Its answer is not JSON. Check MEM0_API_BASE_URL.") from None

    def _connect(self) -> "Client":
        from httpx2 import Client

        headers, key = {"Accept": "application/json"}, self._endpoint.key
        if self._api == _PLATFORM:
            headers["Authorization"] = f"Token {key}"
        elif key:
            headers["X-API-Key"] = key
        return Client(headers=headers, timeout=self._timeout)


def _literal(id: str, name: str) -> str:
    """Mem0 reads `*` as everyone, trims white space at an id's ends, and refuses it inside."""
    return re.sub(r"[\s*%]", lambda found: quote(found[0]), validation.text(id, name))
