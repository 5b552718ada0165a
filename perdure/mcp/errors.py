"""What a model or a failed turn is told. The secrets have been taken out of each message."""


class MCPUnavailableError(ConnectionError):
    """The server cannot be used now. As an `OSError`, it counts as worth a retry."""


class MCPToolError(Exception):
    """The server answered a call with an error."""
