"""The points of a turn that a hook can see. `docs/hooks.md` says what each may change."""

from perdure.actors.agent.hooks import (
    ActingChunk,
    ContextOverflow,
    Error,
    Hook,
    PostActing,
    PostCall,
    PostReasoning,
    PostSummary,
    PreActing,
    PreCall,
    PreContext,
    PreReasoning,
    PreSummary,
    ReasoningChunk,
    SummaryChunk,
    hook,
)

__all__ = [
    "ActingChunk",
    "ContextOverflow",
    "Error",
    "Hook",
    "PostActing",
    "PostCall",
    "PostReasoning",
    "PostSummary",
    "PreActing",
    "PreCall",
    "PreContext",
    "PreReasoning",
    "PreSummary",
    "ReasoningChunk",
    "SummaryChunk",
    "hook",
]
