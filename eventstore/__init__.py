"""Append-only, fenced logs of versioned JSON events. Knows nothing of agents or Ray."""
