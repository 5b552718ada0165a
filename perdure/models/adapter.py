"""What every adapter does around its SDK."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from perdure.actors.agent.model import ModelChunk, ModelError, ModelRequest
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.errors import ConfigurationError
from perdure.actors.secrecy import scrubbed
from perdure.actors.telemetry.context import add_log_ids
from perdure.actors.text import describe_error, excerpt
from perdure.models import context, failures, schemas
from perdure.models.concessions import AFRESH, CONCESSIONS, Concession, concede
from perdure.models.endpoint import Endpoint, Service

ERROR_CHARS = 2000
CONNECT_SECONDS = 15
"""The SDKs' only timeout. How long a reply may take is for `ExecutionConfig` to say."""

MediaKind = Literal["image", "audio", "video"]
Client = TypeVar("Client")

_log = logging.getLogger(__name__)
_log.addFilter(add_log_ids)


class Adapter(ABC, Generic[Client]):
    provider: ClassVar[str]
    """The part of a model's name before the colon."""
    _concessions: ClassVar[Sequence[Concession]] = CONCESSIONS
    _building: "asyncio.Future[Client] | None" = None

    def __init__(
        self, name: str, options: GenerateOptions | None, media: Collection[MediaKind] | None
    ) -> None:
        self.name = name
        self.options = options
        kinds = frozenset(get_args(MediaKind))
        self._media = kinds if media is None else frozenset(media)
        if not (isinstance(name, str) and name.strip()):
            raise ConfigurationError(f"{type(self).__name__} needs the name of a model.")
        if not isinstance(options, GenerateOptions | None):
            raise ConfigurationError(f"The options of {self.full_name} must be GenerateOptions.")
        if not self._media <= kinds:
            raise ConfigurationError(
                f"The media of {self.full_name} must be a list of 'image', 'audio' and 'video'."
            )

    @property
    def full_name(self) -> str:
        return f"{self.provider}:{self.name}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_building": None}

    async def stream(self, request: ModelRequest) -> AsyncGenerator[ModelChunk, None]:
        client = await self._client()
        origin = self._origin(client)
        messages = [
            context.without_media(message, lambda medium: medium.type not in self._media)
            for message in context.prepared(request.messages, origin)
        ]
        tools = [schemas.portable(tool) for tool in request.tools]
        request = replace(request, messages=messages, tools=tools)
        afresh = started = False
        while True:
            try:
                async with aclosing(self._send(client, request)) as chunks:
                    async for chunk in chunks:
                        started = True
                        yield context.labelled(chunk, origin, afresh=afresh)
                return
            except Exception as caught:
                error = self._explained(self._classified(caught), client)
            # Outside the handler, so that the SDK's error, which may quote a key, is not chained.
            if started or not (step := concede(request, error, self._concessions)):
                raise error
            concession, request = step
            afresh |= concession is AFRESH
            _log.warning("Asking %s again %s. %s", self.full_name, concession.summary, error)

    @abstractmethod
    def _connect(self) -> Client:
        """Runs in a thread, because importing an SDK takes a second or more."""

    @abstractmethod
    def _send(self, client: Client, request: ModelRequest) -> AsyncGenerator[ModelChunk, None]:
        """One request. Any `provider_data` in its messages is this model's own."""

    @abstractmethod
    def _origin(self, client: Client) -> str:
        """Who gets back the `provider_data` of a reply. It is stored, so it must not change."""

    @abstractmethod
    def _secrets(self, client: Client | None) -> Iterable[str]: ...

    def _where(self) -> str:
        return self.full_name

    def _classified(self, error: Exception) -> ModelError:
        return failures.from_exception(error)

    def _explained(self, error: ModelError, client: Client | None) -> ModelError:
        text = excerpt(scrubbed(str(error), list(self._secrets(client))), ERROR_CHARS)
        return ModelError(
            f"{self._where()}: {text}",
            status=error.status,
            retry_after=error.retry_after,
            transient=error.transient,
        )

    async def _client(self) -> Client:
        loop = asyncio.get_running_loop()
        # A client's connections belong to the loop that opened them.
        if (building := self._building) is None or building.get_loop() is not loop:
            building = self._building = loop.run_in_executor(None, self._connect)
        try:
            return await asyncio.shield(building)  # other sessions wait for it too
        except Exception as caught:
            self._building = None
            error = ModelError(describe_error(caught), transient=False)
        raise self._explained(error, None)


class HttpAdapter(Adapter[Client]):
    """An adapter with a base URL and a key."""

    _service: ClassVar[Service]

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        options: GenerateOptions | None = None,
        media: Collection[MediaKind] | None = None,
    ) -> None:
        """
        Args:
            name: The model's name at the service.
            base_url: By default from the provider's environment variable, or else its own.
            api_key: By default from the environment. With a base URL it may be left out.
            options: The defaults under the agent's.
            media: The kinds that the model takes. Others become a placeholder.
        """
        super().__init__(name, options, media)
        self._endpoint: Endpoint = self._service.endpoint(self.full_name, base_url, api_key)

    def _origin(self, client: Client) -> str:
        return f"{self.full_name}@{self._endpoint.host}"

    def _secrets(self, client: Client | None) -> Iterable[str]:
        return self._endpoint.secrets

    def _where(self) -> str:
        return self._endpoint.address


def present(**fields: object) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def merged(body: Mapping[str, Any], extra: Mapping[str, Any] | None) -> dict[str, Any]:
    """The body with `extra` laid over it, object by object. A null removes a field."""
    result = dict(body)
    for name, value in (extra or {}).items():
        both = isinstance(value, dict) and isinstance(result.get(name), dict)
        result[name] = merged(result[name], value) if both else value
    return {name: value for name, value in result.items() if value is not None}


def wants_thinking(options: GenerateOptions) -> bool | None:
    """An agent's `thinking=False` wins over the budget in its model's defaults."""
    if options.thinking is None and options.thinking_budget:
        return True
    return options.thinking
