"""`perdure verify`, as a user runs it."""

import json
import os
import subprocess

from tests.cli.terminal import COMMAND, controls, perdure, refusal
from tests.verification.logs import HEAD, B, sql


def test_a_sound_store_passes_without_ray(path):
    env = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    done = perdure("verify", "--store", path, "--json", cwd=path.parent, env=env)

    assert done.returncode == 0
    assert json.loads(done.stdout) == {"damage": [], "sessions": 3, "events": 3 * HEAD}
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"sqlalchemy", "ray"} == {"sqlalchemy"}


def test_damage_is_a_line_each_or_json_and_fails(path):
    sql(path, f"DELETE FROM perdure_events WHERE log_id = {B} AND seq = 7")
    sql(path, "UPDATE perdure_logs SET session_id = 'b\x1b[2J' WHERE session_id = 'b'")
    sql(path, "DELETE FROM perdure_owner")

    text = perdure("verify", "--store", path, cwd=path.parent)
    as_json = perdure("verify", "--store", path, "--json", cwd=path.parent)

    assert [(done.returncode, done.stderr) for done in (text, as_json)] == [(1, "")] * 2
    assert not controls(text.stdout + as_json.stdout)
    owner = "perdure_owner has 0 rows instead of one. Restore the store from a backup."
    gap = "Event 7 is missing. Restore the store from a backup, or delete this session."
    assert text.stdout.splitlines() == [
        owner,
        f"helper/b␛[2J: {gap}",
        f"Checked 3 sessions and {3 * HEAD - 1} events: 2 faults.",
    ]
    assert json.loads(as_json.stdout) == {
        "damage": [
            {"kind": "store", "agent": None, "id": None, "seq": None, "message": owner},
            {"kind": "missing", "agent": "helper", "id": "b\x1b[2J", "seq": 7, "message": gap},
        ],
        "sessions": 3,
        "events": 3 * HEAD - 1,
    }


def test_a_closed_pipe_does_not_hide_damage(path):
    sql(path, "DELETE FROM perdure_owner")
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "verify", "--store", path, "--json"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)

    assert (done.returncode, done.stderr) == (1, b"")


def test_a_file_that_does_not_open_is_one_line(path):
    path.write_bytes(path.read_bytes()[:5000])

    assert "is damaged" in refusal("verify", "--store", path, cwd=path.parent)
