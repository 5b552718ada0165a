"""Every refusal as `{"error": ...}`, with a status that says whose move it is."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse

from perdure.actors.errors import AccessError, InputError, StateError
from perdure.actors.text import storable
from perdure.eventstore.errors import DamagedLogError, PerdureError


class NotFoundError(InputError):
    """The route exists, and what it names does not."""


_STATUSES = (
    (AccessError, 403),
    (NotFoundError, 404),
    (InputError, 400),
    (StateError, 409),
    (DamagedLogError, 500),
)
_MOST_FAULTS = 5


def answer_problems(app: FastAPI) -> None:
    app.exception_handler(HTTPException)(_unrouted_or_unread)
    app.exception_handler(RequestValidationError)(_invalid)
    app.exception_handler(PerdureError)(refusal_of)
    app.exception_handler(Exception)(_unexpected)


async def _unrouted_or_unread(request: Request, error: HTTPException) -> JSONResponse:
    detail = str(error.detail)
    if error.status_code in (404, 405):
        detail += f": there is no {request.method} {request.scope['path']:.200}. See openapi.json."
    elif error.status_code == 400 and error.__cause__:
        detail = "The body is not valid JSON: it is not UTF-8, or is nested or sized beyond reason."
    return problem(error.status_code, detail, error.headers)


async def refusal_of(request: Request, error: PerdureError) -> JSONResponse:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 503)
    return problem(status, str(error))


async def _invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    if isinstance(error.body, bytes):
        return problem(415, "Send the body as JSON, with 'Content-Type: application/json'.")
    return problem(400, " ".join(map(_fault, error.errors()[:_MOST_FAULTS])))


async def _unexpected(request: Request, error: Exception) -> JSONResponse:
    return problem(500, "Something went wrong in the server. Its log has the cause.")


def _fault(fault: Mapping[str, Any]) -> str:
    place, *names = fault["loc"]
    if fault["type"] == "json_invalid":
        return f"The body is not valid JSON: {fault['ctx']['error']} at character {names[0]}."
    if place == "body" and not names:
        return "The body must be a JSON object."
    return f"{'.'.join(map(str, names)):.80}: {fault['msg']}."


def problem(status: int, text: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"error": storable(text)}, status, headers)
