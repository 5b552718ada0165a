"""What lets an agent work for weeks in one session."""

from perdure.harness.compaction import Compaction
from perdure.harness.eviction import Eviction
from perdure.harness.index import Hit, MemoryIndex
from perdure.harness.plans import Plans
from perdure.harness.skills import Skill, Skills
from perdure.harness.workspace import Workspace

__all__ = ["Compaction", "Eviction", "Hit", "MemoryIndex", "Plans", "Skill", "Skills", "Workspace"]
