"""The supervisor, and its pool of session actors."""
