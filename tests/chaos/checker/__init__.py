"""Judges a run from its files alone. It imports nothing of perdure, so it shares no bug with it."""

from collections import Counter
from typing import NamedTuple

from tests.chaos.checker import commands, effects, family, logs, shown
from tests.chaos.checker.evidence import load, query
from tests.chaos.checker.replay import Replay

CHECKS = [*logs.CHECKS, *commands.CHECKS, *shown.CHECKS, *effects.CHECKS, *family.CHECKS]
VIOLATIONS_PRINTED = 40


class Violation(NamedTuple):
    check: str
    session: str
    detail: str


def violations(sessions):
    return [
        Violation(check.__name__, name, detail)
        for name, session in sessions.items()
        for check in CHECKS
        for detail in check(session)
    ]


def coverage(sessions):
    """What there was to check. A clean verdict on an idle system would mean nothing."""
    counts = Counter()
    for session in sessions.values():
        sent = session.commands()
        counts[f"sessions left {Replay(session.log).status}"] += 1
        counts["events logged"] += len(session.log)
        counts["children"] += len(session.children)
        counts["orders to children"] += len(session.events("child/order"))
        counts["shown: events of children"] += len(session.entries("nested"))
        counts["model calls"] += len(session.contexts)
        counts["model calls voided by a death"] += len(session.events("model/retry"))
        counts["tool calls lost to a death"] += len(session.events("tool/cutoff", cause="lost"))
        counts.update(f"acknowledged: {sent[e['id']]['verb']}" for e in session.entries("told"))
        counts.update(f"shown: {e['kind']}s" for e in session.entries("event", "frame", "snapshot"))
        counts["shown: outcomes"] += sum("status" in e["answer"] for e in session.entries("told"))
        counts["commands sent again"] += len(session.entries("sent")) - len(sent)
        for (tool, _), runs in Counter((e["tool"], e["call"]) for e in session.ledger).items():
            counts[f"tool runs: {tool}"] += runs
            counts[f"tool runs: {tool}, repeats"] += runs - 1
    return counts


def print_counts(counts):
    for name, count in sorted(counts.items()):
        print(f"{count:>9,}  {name}")


def report(folder):
    """Prints the verdict, and returns whether it is clean."""
    sessions = load(folder)
    found = violations(sessions)
    if (damage := query(folder, "PRAGMA integrity_check")) != [("ok",)]:
        found.append(Violation("the_file_is_intact", "all", str(damage)))
    print(f"\n{len(sessions):,} sessions")
    print_counts(coverage(sessions))
    print(f"\n{len(found)} violations")
    print_counts(Counter(each.check for each in found))
    for each in found[:VIOLATIONS_PRINTED]:
        print(f"{each.check}, in {each.session}: {each.detail}")
    return not found
