"""Turning text into vectors: with an ONNX model in this process, or at an endpoint."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from pydantic import BaseModel

from perdure.actors import validation
from perdure.actors.errors import ConfigurationError
from perdure.knowledge.clients import Lazy, explained, guarded
from perdure.knowledge.contracts import KnowledgeError
from perdure.models.adapter import present
from perdure.models.endpoint import Service

if TYPE_CHECKING:
    from openai import OpenAI

_OPENAI = Service("https://api.openai.com/v1", "OPENAI_BASE_URL", ("OPENAI_API_KEY",))
_FILES = ("onnx/model.onnx", "tokenizer.json")


@runtime_checkable
class Embedder(Protocol):
    name: str
    """Stored with the vectors, since those of two models cannot be compared."""

    def embed(self, texts: Sequence[str]) -> list[list[float]]: ...


class LocalEmbedder:
    """A sentence-embedding model with mean pooling, run on the CPU.

    Args:
        model: A repository on Hugging Face, which is downloaded on first use, or a folder as a
            `Path`. Either holds `onnx/model.onnx` and `tokenizer.json`.
        max_tokens: The model reads so much of each text.
    """

    def __init__(
        self, model: str | os.PathLike[str] = "Xenova/all-MiniLM-L6-v2", *, max_tokens: int = 256
    ) -> None:
        validation.require("LocalEmbedder", "onnx", "onnxruntime", "tokenizers", "huggingface_hub")
        self._max_tokens = validation.whole(max_tokens, "max_tokens", 8, 100_000)
        self._model: str | Path
        if isinstance(model, os.PathLike) or Path(validation.text(model, "model")).is_dir():
            self._model = Path(model).expanduser().resolve()
            if not all((self._model / each).is_file() for each in _FILES):
                raise ConfigurationError(f"{self._model} must hold {' and '.join(_FILES)}.")
        else:
            self._model = model
        self.name: str = Path(self._model).name
        self._loaded: Lazy[tuple[Any, Any]] = Lazy()

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: on a CPU a batch is no quicker, and its padding costs.
        return guarded(f"The model {self.name}", (), lambda: list(map(self._embed, texts)))

    def _embed(self, text: str) -> list[float]:
        tokenizer, session = self._loaded.get(self._load)
        tokens = tokenizer.encode(text)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        states = session.run(None, {each.name: [given[each.name]] for each in session.get_inputs()})
        return list(states[0][0].mean(axis=0).tolist())

    def _load(self) -> tuple[Any, Any]:
        # Its builds report to Microsoft unless this is set before the import.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime
        from tokenizers import Tokenizer, Truncation

        weights, vocabulary = map(self._file, _FILES)
        tokenizer = Tokenizer.from_file(vocabulary)
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=self._max_tokens)
        options = onnxruntime.SessionOptions()
        # Idle threads would spin, on cores that the actors need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
        return tokenizer.compile(), session

    def _file(self, name: str) -> str:
        if isinstance(self._model, Path):
            return str(self._model / name)
        from huggingface_hub import hf_hub_download

        # A copy in the cache is never updated: stored vectors are of that version.
        with suppress(FileNotFoundError):
            return hf_hub_download(self._model, name, local_files_only=True)
        try:
            return hf_hub_download(self._model, name)
        except Exception as error:
            raise KnowledgeError(
                f"{name} could not be downloaded. Check the name, or run where there is a network: "
                f"hf download {self._model} {' '.join(_FILES)} ({explained(error)})"
            ) from None


class _Embedding(BaseModel):
    index: int = 0  # Gemini leaves out a zero
    embedding: list[float]


class _Embeddings(BaseModel):
    data: list[_Embedding]


class OpenAIEmbedder:
    """`/embeddings` of an OpenAI-compatible server. Reads `OPENAI_API_KEY` and `OPENAI_BASE_URL`.

    Args:
        dimensions: For a model that can shorten its vectors.
        batch_size: Texts in one request.
        timeout: Seconds for each of three attempts.
    """

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        dimensions: int | None = None,
        batch_size: int = 10,
        timeout: float = 60,
    ) -> None:
        self.name: str = validation.text(model, "model")
        self._endpoint = _OPENAI.endpoint(model, base_url, api_key)
        self._dimensions = (
            None if dimensions is None else validation.whole(dimensions, "dimensions", 1, 65_536)
        )
        self._batch_size = validation.whole(batch_size, "batch_size", 1, 2048)
        self._timeout = validation.number(timeout, "timeout", 0.001, 240)
        self._client: Lazy[OpenAI] = Lazy()

    def embed(self, texts: Sequence[str]) -> list[list[float]]:
        service, vectors = f"The model {self.name} at {self._endpoint.address}", []
        for at in range(0, len(texts), self._batch_size):
            ask = partial(self._ask, list(texts[at : at + self._batch_size]))
            vectors += guarded(service, self._endpoint.secrets, ask)
        return vectors

    def _ask(self, texts: list[str]) -> list[list[float]]:
        # Not every server has base64, which the SDK's own method would ask for.
        body = present(
            model=self.name, input=texts, encoding_format="float", dimensions=self._dimensions
        )
        answer = self._client.get(self._connect).post("/embeddings", body=body, cast_to=object)
        rows = sorted(_Embeddings.model_validate(answer).data, key=lambda each: each.index)
        if len(rows) != len(texts):
            raise KnowledgeError(f"It gave {len(rows)} vectors for {len(texts)} texts.")
        return [each.embedding for each in rows]

    def _connect(self) -> "OpenAI":
        from openai import OpenAI

        url, key = self._endpoint.url, self._endpoint.sdk_key
        return OpenAI(base_url=url, api_key=key, admin_api_key="", timeout=self._timeout)
