"""The whole public surface. Running this module refreshes `surface.txt`."""

from pathlib import Path

from tests.surface import cli, python, routes

FILE = Path(__file__).with_name("surface.txt")
REFRESH = "python -m tests.surface.snapshot"


def current():
    parts = {"Python": python, "The command line": cli, "HTTP": routes}
    sections = ["\n".join([f"# {title}", *part.lines()]) for title, part in parts.items()]
    return "\n\n".join([f"# What users' programs rely on. Written by: {REFRESH}", *sections]) + "\n"


if __name__ == "__main__":
    FILE.write_text(current(), encoding="utf-8")
