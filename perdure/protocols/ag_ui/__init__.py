"""AG-UI, for front ends. Its SDK is imported only when the route is added."""

from perdure.protocols.ag_ui.frontend import Frontend, FrontendState, StateChanged
from perdure.protocols.ag_ui.mounting import add_ag_ui

__all__ = ["Frontend", "FrontendState", "StateChanged", "add_ag_ui"]
