"""The page's files, with the headers that keep it to its own origin."""

from pathlib import Path
from typing import Any

from starlette.responses import Response
from starlette.staticfiles import StaticFiles

_HEADERS = {
    # With trusted types, the browser itself refuses to turn any string into markup or script.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src blob:; "
        "require-trusted-types-for 'script'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # After an upgrade, no old module may run beside a new one.
    "Cache-Control": "no-cache",
}


class Assets(StaticFiles):
    def __init__(self) -> None:
        super().__init__(directory=Path(__file__).with_name("page"))

    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        response = super().file_response(*args, **kwargs)
        response.headers.update(_HEADERS)
        return response
