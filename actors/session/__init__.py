"""A session: pure rules, and the loop that commits what they decide before acting on it."""
