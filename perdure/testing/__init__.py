"""Testing agents: scripted models, a runtime without Ray, and a crash at every commit."""

from perdure.testing.crashes import Crash, every_crash
from perdure.testing.models import FunctionModel, ToolCall
from perdure.testing.runtime import AsyncLocalRuntime, LocalRuntime

__all__ = ["AsyncLocalRuntime", "Crash", "FunctionModel", "LocalRuntime", "ToolCall", "every_crash"]
