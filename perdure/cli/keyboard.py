"""Where the chat's lines come from: an editor on a terminal, or else plain stdin."""

import asyncio
import contextlib
import os
import sys
import termios
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

from prompt_toolkit import PromptSession
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input.typeahead import clear_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.output.vt100 import Vt100_Output

from perdure.cli.layout import PROMPT
from perdure.cli.screen import Screen
from perdure.cli.text import clean
from perdure.eventstore.threads import in_daemon_thread

READ_BYTES = 65536

_STDIN = 0
_LOCAL_MODES = 3  # their place among a terminal's attributes


class Keyboard:
    """Plain lines from stdin."""

    is_editor = False

    def __init__(self) -> None:
        self.is_person = os.isatty(_STDIN)
        self._unread = bytearray()
        self._next: Future[str | None] | None = None

    async def read(self, hint: str) -> str | None:
        """The next line, or None at the end. Cancelling this loses nothing."""
        if self._next is None:
            self._next = in_daemon_thread(self._read_line)  # the event loop cannot watch a file
        line = await asyncio.wrap_future(self._next)
        self._next = None
        return line

    def remember(self, messages: Iterable[str]) -> None:
        """Offer earlier messages for recall."""

    def offer(self, draft: str) -> None:
        """Start the next line with this text, in place of what was typed so far."""

    def forget_typeahead(self) -> None:
        """What a person typed before seeing a question is not their answer to it."""
        if self.is_person:
            termios.tcflush(_STDIN, termios.TCIFLUSH)

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        yield

    def _read_line(self) -> str | None:
        with contextlib.suppress(OSError):  # a closed stdin is an empty one
            while b"\n" not in self._unread and (data := os.read(_STDIN, READ_BYTES)):
                self._unread += data
        line, newline, self._unread = self._unread.partition(b"\n")
        text = line.decode("utf-8-sig", errors="replace").removesuffix("\r")
        return text if line or newline else None


class Editor(Keyboard):
    """A prompt with editing and recall. It erases itself: the transcript shows what was stored."""

    is_editor = True

    def __init__(self, screen: Screen) -> None:
        super().__init__()
        output = Vt100_Output.from_pty(screen.file, os.environ.get("TERM"))
        output.enable_cpr = False  # only menus need the cursor's row, and not all terminals tell
        self._draft = Document()
        self._session = PromptSession[str](
            [("", "\n"), ("bold ansicyan", PROMPT)],
            prompt_continuation=" " * len(PROMPT),
            history=InMemoryHistory(),
            key_bindings=_key_bindings(),
            erase_when_done=True,
            enable_suspend=True,
            output=output,
        )

    async def read(self, hint: str) -> str | None:
        draft, self._draft = self._draft, Document()
        try:
            return await self._session.prompt_async(
                default=draft,
                placeholder=[("ansibrightblack", hint)],
                handle_sigint=False,
                set_exception_handler=False,
            )
        except EOFError:
            return None
        except asyncio.CancelledError:
            self._draft = self._session.default_buffer.document
            raise

    def remember(self, messages: Iterable[str]) -> None:
        for message in messages:
            self._session.history.append_string(clean(message))

    def offer(self, draft: str) -> None:
        self._draft = Document(draft)

    def forget_typeahead(self) -> None:
        super().forget_typeahead()
        clear_typeahead(self._session.input)

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        """Keys pressed during a turn wait for the prompt, and are not echoed into the reply."""
        before = termios.tcgetattr(_STDIN)
        quiet = before.copy()
        quiet[_LOCAL_MODES] &= ~(termios.ECHO | termios.ICANON)
        # Otherwise Ctrl-C also discards output, and with it our knowledge of the cursor's row.
        quiet[_LOCAL_MODES] |= termios.NOFLSH
        termios.tcsetattr(_STDIN, termios.TCSANOW, quiet)
        try:
            yield
        finally:
            with contextlib.suppress(termios.error):  # the terminal may be gone
                termios.tcsetattr(_STDIN, termios.TCSANOW, before)


def open_keyboard(screen: Screen) -> Keyboard:
    return Editor(screen) if screen.is_terminal and sys.stdin and os.isatty(_STDIN) else Keyboard()


def _key_bindings() -> KeyBindings:
    bindings = KeyBindings()

    @bindings.add("c-c")
    def clear(event: KeyPressEvent) -> None:
        event.current_buffer.reset()

    @bindings.add("escape", "enter")
    def new_line(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return bindings
