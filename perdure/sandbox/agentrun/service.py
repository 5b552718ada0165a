"""AgentRun's REST API, which makes and removes sandboxes."""

import asyncio
import functools
import ssl
from typing import Any

import httpx2

from perdure.actors.text import describe_error
from perdure.sandbox.agentrun.settings import Settings

ATTEMPTS = 3
RETRY_SECONDS = 0.5
POLL_SECONDS = 1.5
REQUEST_SECONDS = 60

_PASSING = (429, 502, 503)
_READY, _ENDED = ("READY", "RUNNING"), ("FAILED", "TERMINATED")


@functools.cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


class Http(httpx2.AsyncClient):
    """It repeats requests, so each has to be safe to repeat: a 502 may come after the effect."""

    def __init__(self, settings: Settings) -> None:
        headers = {"X-API-Key": settings.api_key, "X-Acs-Parent-Id": settings.account_id}
        super().__init__(headers=headers, timeout=REQUEST_SECONDS, verify=_certificates())

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        for attempt in range(ATTEMPTS - 1):
            try:
                response = await super().send(request, **options)
                if response.status_code not in _PASSING:
                    return response
                await response.aclose()
            except (httpx2.NetworkError, httpx2.RemoteProtocolError, httpx2.ConnectTimeout):
                pass
            await asyncio.sleep(RETRY_SECONDS * 2**attempt)
        return await super().send(request, **options)


def advice(status: int, otherwise: str) -> str:
    if status in (401, 403):
        return "Check AGENTRUN_API_KEY and ALIYUN_ACCOUNT_ID."
    return "Try again later." if status == 429 or status >= 500 else otherwise


class Service:
    def __init__(self, settings: Settings, id: str) -> None:
        self._settings, self._id = settings, id
        self._http = Http(settings)

    async def make_ready(self) -> None:
        settings, created, status = self._settings, False, None
        try:
            async with asyncio.timeout(settings.start_timeout):
                if (status := await self._status()) in _ENDED:
                    await self.delete()  # it would hold the id, and so the session, for ever
                    status = None
                while status not in _READY:
                    if status in _ENDED:
                        raise settings.error(
                            f"The AgentRun sandbox {self._id} is {status}. Check the template "
                            f"{settings.template} and the mounts. The next call starts it anew."
                        )
                    if status is None and not created and await self._create():
                        created = True
                    else:
                        await asyncio.sleep(POLL_SECONDS)
                    status = await self._status()
        except TimeoutError:
            raise settings.error(
                f"The AgentRun sandbox {self._id} was not ready in {settings.start_timeout} s "
                f"(status: {status or 'none'}). Try again, or raise start_timeout."
            ) from None

    async def delete(self) -> None:
        await self._ask("DELETE", f"/sandboxes/{self._id}", tolerated=404)

    async def close(self) -> None:
        await self._http.aclose()

    async def _create(self) -> bool:
        """False if the id is taken, as it is after an attempt whose answer was lost."""
        body = {
            "sandboxId": self._id,
            "templateName": self._settings.template,
            "sandboxIdleTimeoutSeconds": self._settings.idle_seconds,
            **self._settings.layout.request(self._id),
        }
        return await self._ask("POST", "/sandboxes", body, tolerated=409) is not None

    async def _status(self) -> str | None:
        if (response := await self._ask("GET", f"/sandboxes/{self._id}", tolerated=404)) is None:
            return None
        match _json(response):
            case {"data": {"status": str(status)}} | {"status": str(status)}:
                return status.upper()
        raise self._settings.error("AgentRun gave no status. Check base_url.", response.text)

    async def _ask(
        self, method: str, path: str, body: object = None, *, tolerated: int
    ) -> httpx2.Response | None:
        settings = self._settings
        try:
            response = await self._http.request(method, settings.base_url + path, json=body)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            words = "AgentRun cannot be reached. Check the network, account_id and region."
            raise settings.error(words, describe_error(error)) from None
        if (status := response.status_code) == tolerated:
            return None
        # A refusal may come with HTTP 200, in the envelope.
        if response.is_success and _json(response).get("code", "SUCCESS") == "SUCCESS":
            return response
        # So may a 404, for a sandbox that has ended. Only the words tell it.
        if tolerated == 404 and "sandbox not found" in str(_json(response).get("message")).lower():
            return None
        fix = advice(status, "Check the template, the mounts, region and base_url.")
        raise settings.error(
            f"AgentRun refused {method} {path} (HTTP {status}). {fix}", response.text
        )


def _json(response: httpx2.Response) -> dict[str, Any]:
    try:
        return found if isinstance(found := response.json(), dict) else {}
    except ValueError:
        return {}
