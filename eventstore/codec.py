"""What a store's text passes through on its way in and out, such as encryption."""

import base64
import hashlib
import os
import pkgutil
import secrets
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from perdure.eventstore.errors import StoreError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

KEYS_VARIABLE = "PERDURE_KEYS"
CODEC_VARIABLE = "PERDURE_CODEC"

_KEY_BYTES = 32
_KEY_ID_BYTES = 4


class Codec(ABC):
    """Encodes payloads, checkpoints and titles. It is pickled, to be sent to the actors."""

    name: str
    """Kept in the store, which then refuses to open with another codec or with none."""

    @abstractmethod
    def encode(self, data: bytes, context: bytes) -> bytes:
        """`context` says where the data belongs, and is the same when it is decoded."""

    @abstractmethod
    def decode(self, data: bytes, context: bytes) -> bytes:
        """Raises `StoreError` if it lacks a key. Any other error counts as damage to the data."""


class Encryption(Codec):
    """AES-256-SIV, bound to the place of each value. The first key encrypts, and any decrypts.

    SIV needs no nonce, so a key does not wear out, and a repeated append is recognised as one.
    """

    name = "aes-256-siv"

    def __init__(self, *keys: str) -> None:
        if not keys:
            raise StoreError("Encryption needs a key. Make one with 'perdure keygen'.")
        self._keys = keys
        self._ciphers = dict(map(_cipher, keys))
        self._current = next(iter(self._ciphers))

    @staticmethod
    def new_key() -> str:
        return base64.urlsafe_b64encode(secrets.token_bytes(_KEY_BYTES)).decode()

    def encode(self, data: bytes, context: bytes) -> bytes:
        return self._current + self._ciphers[self._current].encrypt(data, [context])

    def decode(self, data: bytes, context: bytes) -> bytes:
        if (cipher := self._ciphers.get(id := data[:_KEY_ID_BYTES])) is None:
            given = ", ".join(each.hex() for each in self._ciphers)
            raise StoreError(
                f"Wrong key: this was encrypted with key {id.hex()}, and not with {given}. "
                f"Add that key to {KEYS_VARIABLE} or to Encryption(...)."
            )
        return cipher.decrypt(data[_KEY_ID_BYTES:], [context])

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return type(self), self._keys


def _cipher(key: str) -> tuple[bytes, "AESSIV"]:
    """The key's public id, and its cipher."""
    try:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV
    except ModuleNotFoundError:
        raise StoreError("Install perdure with the extra [encryption] to encrypt.") from None
    try:
        secret = base64.urlsafe_b64decode(key)
    except (TypeError, ValueError):
        secret = b""
    if len(secret) != _KEY_BYTES:
        raise StoreError(
            f"A key is {_KEY_BYTES} random bytes in base64, and not a password. "
            "Make one with 'perdure keygen'."
        )
    id = hashlib.blake2b(key=secret, person=b"perdure id", digest_size=_KEY_ID_BYTES).digest()
    return id, AESSIV(hashlib.blake2b(key=secret, person=b"perdure cipher").digest())


def codec_from_environment() -> Codec | None:
    if name := os.environ.get(CODEC_VARIABLE, "").strip():
        try:
            codec = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            codec = error
        if not isinstance(codec, Codec):
            cause = f" ({codec})" if isinstance(codec, Exception) else ""
            raise StoreError(f"{CODEC_VARIABLE} must name a Codec object as MODULE:NAME{cause}.")
        return codec
    keys = os.environ.get(KEYS_VARIABLE, "").replace(",", " ").split()
    return Encryption(*keys) if keys else None
