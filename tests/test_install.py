"""The README's example, with perdure installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from tests.models.conftest import no_proxy, server  # noqa: F401 (fixtures)
from tests.models.stand_in import DONE, calls, delta, part
from tests.test_docs import ROOT, code_of


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(source):
    """Built from the sdist, as a release is."""
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=source)
    [sdist] = source.glob("dist/*.tar.gz")
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(sys.executable, "-m", "pip", "wheel", *offline, sdist, cwd=source)
    [built] = source.glob("*.whl")
    return built


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    git = ("git", "-c", "user.name=test", "-c", "user.email=test", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], ["commit", "--message", "All of it"]):
        run(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def install(package, folder):
    """A new environment. It borrows this one's dependencies, so that it needs no network."""
    source, env = folder / "source", folder / "env"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "dist")
    shutil.copytree(ROOT, source, symlinks=True, ignore=unwanted)
    venv.create(env, symlinks=True)
    [packages] = env.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(env / "bin/python", "-m", "pip", "install", "--ignore-installed", *offline, package(source))
    shutil.rmtree(source)
    assert (packages / "perdure/py.typed").exists()
    return env / "bin"


@pytest.mark.parametrize(
    ("package", "example"), [(wheel, "README.md"), (git_url, "examples/weather.py")]
)
def test_the_example_remembers_across_runs(scripts, tmp_path, server, package, example):  # noqa: F811
    programs = install(package, tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"python": programs / "python", "env": env}
    oslo = part(0, "call_1", "weather", '{"city": "Oslo"}')
    server.will_stream(calls(oslo), delta("tool_calls"), DONE)
    server.will_say("Sunny.")
    server.will_say("Still sunny.")

    assert str(tmp_path) in scripts.run("import perdure; print(perdure.__file__)", **options)
    assert scripts.run(code_of(ROOT / example), **options) == "Sunny.\n"
    assert scripts.run(code_of(ROOT / example), **options) == "Still sunny.\n"

    assert [message["content"] for message in server.requests[-1].body["messages"]] == [
        "Be brief.",
        "Weather in Oslo?",
        None,
        "Sunny in Oslo",
        "Sunny.",
        "Weather in Oslo?",
    ]
    assert "alice" in run(programs / "perdure", "sessions", "--store", tmp_path / "chat.db")
