"""Looking at a session, and at the processes behind it, from outside."""

import contextlib
import os

import psutil

from tests.support import is_running, tree, wait_until


def types(chat):
    return [event.type for event in chat.events()]


def wait_for_event(chat, type, count=1):
    wait_until(lambda: types(chat).count(type) >= count)


def cards(chat):
    """Each item but the user's, as (status, text)."""
    return [(item.status, item.text) for item in chat.snapshot().items if item.role != "user"]


def actors(kind, root=None):
    """The live processes of one kind of actor, among the descendants of a driver."""
    found = []
    for process in tree(root or os.getpid()):
        with contextlib.suppress(psutil.Error):
            if "".join(process.cmdline()).startswith(f"ray::{kind}") and is_running(process):
                found.append(process)
    return found
