"""Sessions, agents and their supervisor. Only `cluster/` and the `actor` modules import Ray."""
