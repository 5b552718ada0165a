"""A real S3 server on loopback: SeaweedFS."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support import wait_until

KEYS = {"access_key_id": "the-key-id", "secret_access_key": "the-secret-key"}
BUCKET = "snapshots"


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="session")
def seaweed():
    """Its endpoint. It has `BUCKET`. Version 4.18 holds writes up until 15 s after its start."""
    weed = shutil.which("weed") or pytest.skip("needs SeaweedFS's weed on the PATH")
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = "-s3 -dir . -ip 127.0.0.1 -ip.bind 127.0.0.1 -s3.port.iceberg 0"
    options += " -master.volumeSizeLimitMB 64 -volume.max 50 -master.telemetry=false"
    options += " -master.peers none"
    command = [weed, "server", *options.split(), *(f"-{n}={port}" for n, port in ports.items())]
    env = {f"AWS_{name.upper()}": key for name, key in KEYS.items()}
    env |= {"AWS_EC2_METADATA_DISABLED": "true", "PATH": os.environ["PATH"]}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"

    def is_ready():
        assert process.poll() is None, log.read_text()
        with contextlib.suppress(httpx.TransportError):
            client.get(endpoint)
            # To the filer, a bucket is a folder.
            return client.post(
                f"http://127.0.0.1:{ports['filer.port']}/buckets/{BUCKET}/"
            ).is_success
        return False

    with (
        tempfile.TemporaryDirectory(prefix="perdure-database-") as folder,
        (log := Path(folder, "log")).open("w") as output,
        httpx.Client(trust_env=False) as client,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as process,
    ):
        try:
            wait_until(is_ready)
            yield endpoint
        finally:
            process.kill()  # stopping takes up to 30 s
            for port in ports.values():  # no option moves all of its sockets
                for left in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"):
                    left.unlink()
