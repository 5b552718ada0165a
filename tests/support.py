"""Waiting for conditions, and running and killing drivers."""

import contextlib
import itertools
import subprocess
import sys
import textwrap
import time

import psutil

PATIENCE_SECONDS = 90  # only a failing test waits this long


def wait_until(condition, seconds=PATIENCE_SECONDS):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def tree(pid):
    """A process and its descendants. For a driver, these include the Ray that it embeds."""
    root = psutil.Process(pid)
    return [root, *root.children(recursive=True)]


def freeze(find):
    """SIGSTOP all that `find` gives, and those that they forked meanwhile. Returns them."""
    tried, frozen = set(), []
    while new := [process for process in find() if process not in tried]:
        tried.update(new)
        for process in new:
            with contextlib.suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    process.suspend()
                    frozen.append(process)
    return frozen


def sigkill(processes):
    """Freeze them all first, so that none sees another die and tidies up."""
    for signal in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(process)
    wait_until(lambda: not any(map(is_running, processes)))


class Scripts:
    """Runs Python source as `__main__` in a folder, the way a user would."""

    def __init__(self, folder):
        self._folder = folder
        self._numbers = itertools.count()
        self._started = []

    def start(self, source, *arguments, python=sys.executable, env=None):
        path = self._folder / f"script_{next(self._numbers)}.py"
        path.write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [python, "-u", path, *map(str, arguments)],
            cwd=self._folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self._started.append(process)
        return process

    def run(self, source, *arguments, **options):
        """What a script prints. It must succeed, and print nothing to stderr."""
        process = self.start(source, *arguments, **options)
        output, errors = process.communicate(timeout=PATIENCE_SECONDS)
        assert (process.returncode, errors) == (0, "")
        return output

    def end_all(self):
        for process in self._started:
            if process.poll() is None:
                sigkill(tree(process.pid))
            with process:  # closes its pipes
                pass
