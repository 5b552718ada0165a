"""The HTTP API and its page. `docs/http.md` is the manual."""

from perdure.server.app import create_app

__all__ = ["create_app"]
