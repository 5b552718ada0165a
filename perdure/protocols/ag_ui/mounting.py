"""Adding the endpoint to an app."""

from typing import TYPE_CHECKING

from perdure.actors import validation

if TYPE_CHECKING:
    from fastapi import FastAPI

    from perdure.runtime import AsyncRuntime
    from perdure.server.guard import UserOf


def is_installed() -> bool:
    return validation.is_installed("ag_ui", version_1_of="ag-ui-protocol")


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
    validation.require("AG-UI", "ag-ui", "ag_ui", version_1_of="ag-ui-protocol")
    # Here, so that an agent's process loads no server for the sake of `Frontend`.
    from perdure.protocols.ag_ui.endpoint import add_route

    add_route(app, runtime, path, user)
