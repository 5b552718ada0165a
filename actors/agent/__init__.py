"""An agent: its definition, and the worker that performs its model and tool calls."""
