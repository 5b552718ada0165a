"""Running `perdure` as a user would, and seeing what they would see."""

import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pexpect
from rich.cells import cell_len

from tests.support import PATIENCE_SECONDS, sigkill, tree, wait_until

APP = Path(__file__).with_name("app.py")
COMMAND = [sys.executable, "-m", "perdure"]

_TOKEN = re.compile(r"\x1b\[([?0-9;]*)([A-Za-z])|([^\x1b])", re.DOTALL)


def perdure(*arguments, cwd, input="", **options):
    """Run a command with pipes. Its output keeps every carriage return."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        cwd=cwd,
        input=input.encode(errors="surrogateescape"),
        capture_output=True,
        timeout=PATIENCE_SECONDS,
        **options,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def refusal(*arguments, **options):
    """The one line with which a command fails."""
    done = perdure(*arguments, **options)
    assert (done.returncode, done.stdout) == (1, "")
    [line] = done.stderr.splitlines()
    assert line.startswith("perdure: ")
    return line


def controls(text):
    return re.findall(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)


class Emulator:
    """A screen with scrollback. It fails on any sequence that the chat has no reason to send."""

    def __init__(self, rows, columns):
        self._height, self._width = rows, columns
        self._rows = [[]]
        self._top = self._y = self._x = 0
        self._wraps = True
        self._unread = ""

    @property
    def text(self):
        return "\n".join("".join(row).rstrip() for row in self._rows).rstrip()

    def feed(self, data):
        data, at = self._unread + data, 0
        while token := _TOKEN.match(data, at):
            at = token.end()
            if token[3]:
                self._put(token[3])
            else:
                self._obey(token[1], token[2])
        self._unread = data[at:]
        assert re.fullmatch(r"(\x1b(\[[?0-9;]*)?)?", self._unread), self._unread

    def _put(self, character):
        if character == "\r":
            self._x = 0
        elif character == "\b":
            self._x = max(0, self._x - 1)
        elif character == "\n":
            self._y += 1
            self._top = max(self._top, self._y - self._height + 1)
            self._rows += [[] for _ in range(self._y + 1 - len(self._rows))]
        else:
            assert not controls(character)
            cells = [character, ""][: max(1, cell_len(character))]
            if self._x + len(cells) > self._width:
                self._x = 0 if self._wraps else self._width - len(cells)
                if self._wraps:
                    self._put("\n")
            row = self._rows[self._y]
            row += " " * (self._x - len(row))
            row[self._x : self._x + len(cells)] = cells
            self._x += len(cells)

    def _obey(self, argument, command):
        count = int(argument) if argument.isdigit() else 1
        match command, argument:
            case "A", _:
                self._y = max(self._top, self._y - count)
            case "C", _:
                self._x = min(self._width - 1, self._x + count)
            case "D", _:
                self._x = max(0, self._x - count)
            case "K" | "J", "":
                del self._rows[self._y][self._x :]
                if command == "J":
                    del self._rows[self._y + 1 :]
            case "h" | "l", "?7":
                self._wraps = command == "h"
            case _:
                assert command in "mhl", (argument, command)


class Terminal:
    """`perdure` on a pseudo-terminal. Whitespace in what it waits for may be a line break."""

    def __init__(self, *arguments, cwd, size=(24, 100)):
        self.folder = cwd
        self._emulator = Emulator(*size)
        self._since = 0
        self.process = pexpect.spawn(
            COMMAND[0],
            [*COMMAND[1:], *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "TERM": "xterm"},
            dimensions=size,
            encoding="utf-8",
        )
        self.process.delaybeforesend = None

    @property
    def text(self):
        """The scrollback and the screen, from the last `mark` on."""
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            while True:
                self._emulator.feed(self.process.read_nonblocking(65536, timeout=0))
        return "\n".join(self._emulator.text.split("\n")[self._since :])

    def mark(self):
        """Ignore all that is above the prompt."""
        self._since += self.ready().count("\n")

    def see(self, phrase):
        return self._wait(lambda text: phrase in " ".join(text.split()))

    def ready(self):
        return self._wait(lambda text: text.rpartition("\n")[2].startswith("❯ Type"))  # noqa: RUF001

    def say(self, line, *, then):
        self.ready()
        self.process.send(line + "\r")
        return self.see(then)

    def ctrl_c(self):
        self.process.sendintr()

    def open_gate(self, name):
        (self.folder / name).touch()

    def leave(self):
        self.ready()
        self.process.sendeof()
        assert self.status() == 0

    def status(self):
        self._wait(lambda _: not self.process.isalive())
        return self.process.exitstatus

    def kill(self):
        if self.process.isalive():
            sigkill(tree(self.process.pid))
        self.process.close()

    def _wait(self, condition):
        """The text that met the condition. A second look might find its last rows erased."""
        met = []

        def look():
            alive = self.process.isalive()  # first, so that its last words are read
            if condition(text := self.text):
                met.append(text)
            return met or not alive

        try:
            wait_until(look)
        finally:
            assert met, f"The terminal shows:\n{self.text}"
        return met[0]
