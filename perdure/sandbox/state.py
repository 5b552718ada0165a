"""What a session's log, and a sandbox itself, record of where its files stand."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field

from perdure.actors.agent.custom import CustomEvent
from perdure.sandbox.snapshots import NAME

Branch = Literal["A", "B", "C", "D"]
_Name = Annotated[str, Field(pattern=f"^{NAME.pattern}$")]  # commands may reach a remote marker


class Started(CustomEvent):
    """Before a turn's first call, and whenever the files had to be put in place anew."""

    type = "sandbox/started"
    required = False
    key: str
    branch: Branch
    instance: str
    """New each time that they are."""
    snapshot: str | None = None


class Changed(CustomEvent):
    """A call may have changed files that the last snapshot has."""

    type = "sandbox/changed"
    required = False


class Saved(CustomEvent):
    """That snapshot has the files as they are."""

    type = "sandbox/saved"
    required = False
    snapshot: str | None = None


class SandboxState(NamedTuple):
    key: str | None = None
    instance: str | None = None
    snapshot: str | None = None
    unsaved: bool = False


class Marker(BaseModel):
    """It lies beside the files, and tells whether they are the ones that the log means."""

    ready: bool = False
    instance: str = ""
    replaced: str | None = None  # the log may not have heard of this instance yet
    turn: str = ""
    seen: _Name | None = None  # the latest snapshot, when the files were last restored or saved
    snapshot: _Name | None = None  # the one that they come from
    saving: str | None = None  # one made of them, which storage may or may not have taken
    fingerprint: str = ""  # of the files in `snapshot`
    ephemeral: list[str] = []
    copied: list[str] = []  # from the workspace
    copied_hash: str = ""
    session: tuple[str, str] | None = None
