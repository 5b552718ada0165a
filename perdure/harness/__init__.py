"""What lets an agent work for weeks in one session."""
