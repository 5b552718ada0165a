"""Judge a kept run again: `python -m tests.chaos.checker FOLDER`."""

import sys
from pathlib import Path

from tests.chaos.checker import report

sys.exit(0 if report(Path(sys.argv[1])) else 1)
