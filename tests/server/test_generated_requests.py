"""Schemathesis makes requests, valid and not, from the OpenAPI document."""

import re
import subprocess
import sys

import pytest

CHECKS = "not_a_server_error,response_schema_conformance,content_type_conformance"


@pytest.mark.parametrize("target", ["any session", "one that waits for a person"])
def test_no_request_gets_a_500_or_an_undocumented_answer(site, chat, stage, tmp_path, target):
    config, left_out = "", "stream$"  # a stream that is accepted never ends
    if target != "any session":
        chat.submit(stage.script([{"call": "gated_lookup", "arguments": {}}]))
        chat.until("suspended")
        config = f'[parameters]\n"path.session_id" = "{chat.id}"\n"query.agent" = "puppet"\n'
        config += '[[operations]]\ninclude-method = "DELETE"\nenabled = false\n'
    (tmp_path / "schemathesis.toml").write_text(config)
    url = f"http://127.0.0.1:{site.port}/alone"
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run"),
            *(f"{url}/openapi.json", "--url", url),
            *("--checks", CHECKS, "--phases", "coverage,fuzzing", "--max-examples", "20"),
            *("--exclude-path-regex", left_out, "--generation-deterministic", "--no-color"),
        ],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )

    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    assert int(re.search(r"(\d+) generated", run.stdout)[1]) > 300
