"""The points of a turn that a hook can see. `docs/hooks.md` says what each may change."""

from perdure.actors.agent.hooks import (
    ActingChunk,
    Error,
    Hook,
    PostActing,
    PostCall,
    PostReasoning,
    PostSummary,
    PreActing,
    PreCall,
    PreReasoning,
    PreSummary,
    ReasoningChunk,
    SummaryChunk,
    hook,
)

__all__ = [
    "ActingChunk",
    "Error",
    "Hook",
    "PostActing",
    "PostCall",
    "PostReasoning",
    "PostSummary",
    "PreActing",
    "PreCall",
    "PreReasoning",
    "PreSummary",
    "ReasoningChunk",
    "SummaryChunk",
    "hook",
]
