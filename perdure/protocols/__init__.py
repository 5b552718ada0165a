"""Other people's protocols, each a thin adapter over commands and the log."""
