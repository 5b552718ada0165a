"""Adding the endpoint to an app."""

from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING

from perdure.actors.errors import ConfigurationError

if TYPE_CHECKING:
    from fastapi import FastAPI

    from perdure.runtime import AsyncRuntime
    from perdure.server.guard import UserOf


def is_installed() -> bool:
    """Another library may have brought an older SDK, and a user's module may have its name."""
    try:
        is_package = (spec := find_spec("ag_ui")) and spec.submodule_search_locations
        return bool(is_package) and version("ag-ui-protocol").startswith("1.")
    except (ImportError, ValueError):  # the latter for a loaded module that has no spec
        return False


def add_ag_ui(
    app: "FastAPI",
    runtime: "AsyncRuntime | None" = None,
    *,
    path: str = "/ag-ui",
    user: "UserOf | None" = None,
) -> None:
    """Answer AG-UI runs at `POST path`. `?agent=NAME` picks an agent other than the first.

    Args:
        app: One from `create_app`, whose runtime and checks then apply, or your own.
        runtime: For your own app, whose middleware and dependencies are then the only checks.
        user: For your own app, names a request's user as in `create_app`.
    """
    if not is_installed():
        raise ConfigurationError("AG-UI needs its SDK, version 1: pip install 'perdure[ag-ui]'.")
    # Here, so that an agent's process loads no server for the sake of `Frontend`.
    from perdure.protocols.ag_ui.endpoint import add_route

    add_route(app, runtime, path, user)
