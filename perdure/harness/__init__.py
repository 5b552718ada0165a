"""What lets an agent work for weeks in one session."""

from perdure.harness.index import Hit, MemoryIndex
from perdure.harness.plans import Plans
from perdure.harness.skills import Skill, Skills

__all__ = ["Hit", "MemoryIndex", "Plans", "Skill", "Skills"]
