"""Snapshots in S3, or in storage that speaks its protocol, such as Alibaba Cloud's OSS."""

import contextlib
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from perdure.actors.errors import ConfigurationError
from perdure.actors.validation import require
from perdure.sandbox.box import SandboxError
from perdure.sandbox.snapshots import SnapshotStore

if TYPE_CHECKING:
    from obstore.store import S3Credential, S3Store

REQUEST_SECONDS = 600  # a whole archive travels in one
RETRIES = 4

_MISSING = "Snapshots in S3 need obstore: pip install 'perdure[s3]'."
_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_ADVICE = {
    "NoSuchBucket": "Create the bucket, or check its name.",
    "InvalidAccessKeyId": "Check the access key's id.",
    "SignatureDoesNotMatch": "Check the secret access key and the region.",
    "AccessDenied": "The key needs the rights to list, get, put and delete under the prefix.",
    "ExpiredToken": "Renew the session token.",
    "RequestTimeTooSkewed": "Set this machine's clock.",
}
_USUAL_ADVICE = "Check the endpoint, the region and the credentials, and that the service is up."


class S3Snapshots(SnapshotStore):
    """Each is the object `PREFIX/KEY/NAME`, in a bucket that exists.

    Args:
        endpoint: The service's URL, without the bucket. By default `AWS_ENDPOINT_URL`, or AWS.
        access_key_id: By default, the keys are the `AWS_*` variables of the agent's process.
        machine_credentials: Without keys, take the machine's or the pod's role. This may ask the
            cloud's metadata address.
        virtual_hosted: Whether the bucket goes in the host's name. By default, for AWS and OSS.
    """

    def __init__(
        self,
        bucket: str,
        *,
        prefix: str = "",
        endpoint: str | None = None,
        region: str | None = None,
        access_key_id: str | None = None,
        secret_access_key: str | None = None,
        session_token: str | None = None,
        machine_credentials: bool = False,
        virtual_hosted: bool | None = None,
    ) -> None:
        if not (isinstance(bucket, str) and re.fullmatch(r"[\w.-]+", bucket, re.ASCII)):
            raise ConfigurationError("bucket is a name, not a URL. A path in it goes in prefix.")
        if not isinstance(prefix, str) or (prefix.strip("/") and not _is_path(prefix.strip("/"))):
            raise ConfigurationError("prefix is a path like 'a/b', with no empty part, . or ..")
        if endpoint is not None and not _is_endpoint(endpoint):
            raise ConfigurationError("endpoint is https://HOST or http://HOST:PORT, and no more.")
        if bool(access_key_id) != bool(secret_access_key) or (session_token and not access_key_id):
            raise ConfigurationError("Give access_key_id and secret_access_key together.")
        if not isinstance(machine_credentials, bool):
            raise ConfigurationError("machine_credentials is True or False.")
        require("S3Snapshots", "s3", "obstore")
        self.bucket, self.prefix = bucket, prefix.strip("/")
        self._endpoint, self._region, self._virtual_hosted = endpoint, region, virtual_hosted
        self._keys = (access_key_id, secret_access_key, session_token)
        self._machine_credentials = machine_credentials
        self._store: S3Store | None = None

    def __repr__(self) -> str:
        return f"S3Snapshots({self.bucket!r}, prefix={self.prefix!r})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": None}

    async def names(self, key: str) -> list[str]:
        with self._using("list snapshots") as store:
            paths = [each["path"] async for page in store.list(key) for each in page]
        return [path.removeprefix(f"{key}/") for path in paths]

    async def get(self, key: str, name: str) -> bytes | None:
        with self._using("read a snapshot") as store, _unless_absent():
            return bytes(await (await store.get_async(f"{key}/{name}")).bytes_async())
        return None

    async def put(self, key: str, name: str, archive: bytes) -> None:
        with self._using("save a snapshot") as store:
            # The parts of a writer that died would stay, unseen and paid for.
            await store.put_async(f"{key}/{name}", archive, use_multipart=False)

    async def delete(self, key: str, name: str) -> None:
        with self._using("delete a snapshot") as store, _unless_absent():
            await store.delete_async(f"{key}/{name}")

    @contextlib.contextmanager
    def _using(self, action: str) -> Iterator["S3Store"]:
        try:
            from obstore.exceptions import BaseError
        except ImportError:
            raise SandboxError(_MISSING) from None
        try:
            self._store = self._store or self._open()
            yield self._store
        except (BaseError, OSError, ValueError) as error:
            cause = _cause(error)
            advice = _ADVICE.get(cause, _USUAL_ADVICE)
            raise SandboxError(
                f"Cannot {action} in the bucket {self.bucket}: {cause}. {advice}"
            ) from None

    def _open(self) -> "S3Store":
        from obstore.store import S3Store

        credential, config = self._credential(), self._addressing()
        plain = config.get("endpoint", "").startswith("http:")
        return S3Store(
            self.bucket,
            prefix=self.prefix or None,
            client_options={"allow_http": plain, "timeout": timedelta(seconds=REQUEST_SECONDS)},
            retry_config={"max_retries": RETRIES},
            # With a provider, obstore looks for no other credentials.
            credential_provider=(lambda: credential) if credential else None,
            disable_bulk_delete=True,  # OSS refuses obstore's
            **config,
        )

    def _addressing(self) -> dict[str, Any]:
        config: dict[str, Any] = {"region": self._region} if self._region else {}
        endpoint = self._endpoint or next(filter(None, map(os.environ.get, _ENDPOINTS)), None)
        if endpoint and not _is_endpoint(endpoint):
            raise SandboxError("Set AWS_ENDPOINT_URL to https://HOST, or give an endpoint.")
        url, hosted = urlsplit(endpoint or ""), self._virtual_hosted
        if hosted is None:  # OSS takes nothing else, and AWS's certificates fit no name with a dot
            oss = (url.hostname or "").endswith(".aliyuncs.com")
            hosted = oss if endpoint else "." not in self.bucket
        if endpoint:
            address = f"{url.scheme}://{f'{self.bucket}.' if hosted else ''}{url.netloc}"
            # The second would win if it came from the environment.
            config["endpoint"] = config["aws_endpoint_url_s3"] = address
        return {**config, "virtual_hosted_style_request": hosted}

    def _credential(self) -> "S3Credential | None":
        id, secret, token = self._keys if self._keys[0] else map(os.environ.get, _KEYS)
        if id and secret:
            # Such as the newline of a file. obstore would panic on one in a header.
            if not re.fullmatch(r"[!-~]+", f"{id}{secret}{token or ''}"):
                raise SandboxError("An S3 key holds white space or is not ASCII. Copy it anew.")
            return {
                "access_key_id": id,
                "secret_access_key": secret,
                "token": token or None,
                "expires_at": None,
            }
        if self._machine_credentials:
            return None
        raise SandboxError(
            f"There are no credentials for the bucket {self.bucket}. Set AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY on every node, give S3Snapshots the keys, or pass "
            "machine_credentials=True for the machine's role."
        )


def _is_path(text: str) -> bool:
    return text.isprintable() and not {"", ".", ".."} & {*text.split("/")}


def _is_endpoint(url: object) -> bool:
    form = r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?/?"
    if not (isinstance(url, str) and re.fullmatch(form, url, re.ASCII)):
        return False
    try:
        return urlsplit(url).port != 0
    except ValueError:
        return False


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        # A bucket that is gone, or a proxy's own 404, must not pass for a snapshot that is.
        if _cause(error) != "NoSuchKey":
            raise


def _cause(error: Exception) -> str:
    """Never the whole message: a refusal may quote the key's id and the session token."""
    text = str(error)
    if code := re.search(r"<Code>([\w.]{1,60})</Code>", text):
        return code[1]
    if status := re.search(r"status code: (\d{3})", text):
        return f"it answered {status[1]}"
    known = r"connection refused|timed out|dns error|certificate|redirect"
    found = re.search(known, text, re.IGNORECASE)
    return f"the request failed ({found[0].lower() if found else type(error).__name__})"
