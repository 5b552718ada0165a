"""Retrieval and long-term memory, as capabilities. Each library is imported on first use."""

from perdure.knowledge.bailian import BailianKnowledge
from perdure.knowledge.capability import Retrieval
from perdure.knowledge.contracts import (
    Document,
    Knowledge,
    KnowledgeError,
    MemoryEntry,
    MemoryStore,
    RetrieveConfig,
)
from perdure.knowledge.embeddings import Embedder, LocalEmbedder, OpenAIEmbedder
from perdure.knowledge.local import LocalKnowledge, LocalMemory
from perdure.knowledge.mem0 import Mem0
from perdure.knowledge.memory import LongTermMemory

__all__ = [
    "BailianKnowledge",
    "Document",
    "Embedder",
    "Knowledge",
    "KnowledgeError",
    "LocalEmbedder",
    "LocalKnowledge",
    "LocalMemory",
    "LongTermMemory",
    "Mem0",
    "MemoryEntry",
    "MemoryStore",
    "OpenAIEmbedder",
    "Retrieval",
    "RetrieveConfig",
]
