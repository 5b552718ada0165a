"""Image, audio and video blocks."""

import mimetypes
import os
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field

from perdure.eventstore.events import Data


class UrlSource(Data):
    """The address is passed on to the model, as it is."""

    type: Literal["url"] = "url"
    url: str


class Base64Source(Data):
    type: Literal["base64"] = "base64"
    media_type: str = Field(alias="media_type")
    data: str = Field(repr=False)

    def decoded(self) -> bytes:
        return b64decode(self.data, validate=True)


class StoredSource(Data):
    """What the log holds in place of base64. Models are given the data, never this."""

    type: Literal["stored"] = "stored"
    id: str
    media_type: str = Field(alias="media_type")
    size: int
    """In bytes."""


class Media(Data):
    source: Annotated[UrlSource | Base64Source | StoredSource, Field(discriminator="type")]

    @classmethod
    def from_url(cls, url: str) -> Self:
        return cls(source=UrlSource(url=url))

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str) -> Self:
        return cls(source=Base64Source(media_type=media_type, data=b64encode(data).decode()))

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        """By default the type follows from the file's name."""
        if not (media_type := media_type or mimetypes.guess_type(path)[0]):
            raise ValueError(f"The name {os.fspath(path)!r} shows no media type. Pass media_type.")
        return cls.from_bytes(Path(path).read_bytes(), media_type)


class Image(Media):
    type: Literal["image"] = "image"


class Audio(Media):
    type: Literal["audio"] = "audio"


class Video(Media):
    type: Literal["video"] = "video"
