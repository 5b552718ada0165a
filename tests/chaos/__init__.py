"""Real processes, real signals: `python -m tests.chaos --faults 300 [--seed N]`.

`run` drives it. `client` uses the `system` while `faults` hit it, and the `agent` keeps a ledger.
`checker` then judges the files that they left, and shares no code with perdure.
"""
