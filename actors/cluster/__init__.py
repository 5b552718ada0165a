"""Everything that is particular to Ray: starting it, joining it, and naming actors in it."""
