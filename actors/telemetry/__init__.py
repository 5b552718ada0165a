"""Traces, metrics and the ids in log lines. `docs/telemetry.md` is their manual."""
