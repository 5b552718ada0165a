"""Retrieval and long-term memory."""
