"""A bridge to every provider that pydantic-ai has."""

import os
import re
from collections.abc import AsyncGenerator, Callable, Collection, Iterator
from typing import TYPE_CHECKING

from perdure.actors.agent.model import ModelChunk, ModelError, ModelRequest
from perdure.actors.agent.options import GenerateOptions
from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import require
from perdure.models.adapter import Adapter, MediaKind
from perdure.models.endpoint import Endpoint

if TYPE_CHECKING:
    from pydantic_ai.models import Model

    from perdure.models.pydantic_ai_bridge import Bridge

_SECRET_VARIABLE = re.compile("(KEY|TOKEN|SECRET|PASSWORD)$|BEARER")


class PydanticAIModel(Adapter["Bridge"]):
    """What `pydantic-ai:PROVIDER:NAME` stands for.

    Args:
        model: One of pydantic-ai's model names, or a function that builds its `Model`. The
            function is called in a thread of the agent's actor, on first use.
        options: The defaults under the agent's.
        media: The kinds that the model takes. Others become a placeholder.
    """

    provider = "pydantic-ai"

    def __init__(
        self,
        model: "str | Callable[[], Model]",
        *,
        options: GenerateOptions | None = None,
        media: Collection[MediaKind] | None = None,
    ) -> None:
        require("A pydantic-ai model", "pydantic-ai", "pydantic_ai")
        if not (isinstance(model, str) or callable(model)):
            raise ConfigurationError(
                "PydanticAIModel takes a name or a function that builds the model, such as "
                "`lambda: OpenAIChatModel(...)`. A model's connections cannot be sent to an actor."
            )
        name = model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)
        super().__init__(name, options, media)
        self._model = model

    def _connect(self) -> "Bridge":
        from perdure.models.pydantic_ai_bridge import Bridge

        return Bridge(self._model if isinstance(self._model, str) else self._model())

    def _send(self, client: "Bridge", request: ModelRequest) -> AsyncGenerator[ModelChunk, None]:
        return client.stream(request)

    def _origin(self, client: "Bridge") -> str:
        model = client.model
        host = Endpoint(model.base_url or "", "").host
        return f"{self.provider}:{model.system}:{model.model_name}@{host}"

    def _classified(self, error: Exception) -> ModelError:
        from perdure.models.pydantic_ai_bridge import classified

        return classified(error)

    def _secrets(self, client: "Bridge | None") -> Iterator[str]:
        # Providers have no common place for their key, so anything that may be one counts.
        for name, value in os.environ.items():
            if _SECRET_VARIABLE.search(name) and len(value) >= 8:
                yield value.strip()
        for model in client.members if client else ():
            sdk = getattr(model, "client", None)
            keys = [getattr(sdk, name, None) for name in ("api_key", "auth_token")]
            yield from (key for key in keys if isinstance(key, str))
            yield from Endpoint(model.base_url or "", "").secrets
