"""Searches of 100,000 lines of memory: `python -m benchmarks.memory_index`."""

import itertools
import random
import statistics
import sys
import time
from datetime import date, timedelta
from pathlib import Path

from benchmarks import machine
from perdure.harness.index import MemoryIndex

DAYS, LINES_A_DAY = 500, 200
ROUNDS = 21
TARGET_MS = 50

# The most frequent words of each language. Made-up ones follow them, by Zipf's law.
ENGLISH = "the user to a of and project in is for we meeting on that team database did about plan"
CHINESE = "的 用户 了 项目 我们 是 会议 在 数据库 团队 计划 时候 什么 决定 迁移 问题"
FACTS = (
    "The team decided to postpone the database migration until the audit in Lisbon",
    "团队决定把数据库迁移推迟到里斯本的审计之后",
)
QUERIES = {
    "rare word": ("Lisbon", FACTS[0]),
    "common word": ("user", None),
    "commonest word": ("the", None),
    "common words": ("user project meeting team database plan", None),
    "question": ("What did the team decide about the database migration?", FACTS[0]),
    "rare word, Chinese": ("里斯本", FACTS[1]),
    "common word, Chinese": ("用户", None),
    "commonest word, Chinese": ("的", None),
    "common words, Chinese": ("数据库迁移", None),
    "question, Chinese": ("我们团队决定把数据库迁移推迟到什么时候", FACTS[1]),
}


def write_memories(folder: Path) -> Path:
    """Half of the lines in each language, with the facts on the first day. Returns the last."""
    chance = random.Random(0)
    han = [chr(code) for code in range(0x4E00, 0x4E00 + 3000)]
    languages = []
    for first, letters, length, space in (
        (ENGLISH, "bcdfgklmnpqrtvwxz", 6, " "),
        (CHINESE, han, 2, ""),
    ):
        words = first.split() + ["".join(chance.choices(letters, k=length)) for _ in range(20_000)]
        weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
        languages.append((words, weights, space))
    (folder / "memory").mkdir()
    for day in range(DAYS):
        lines = [
            space.join(chance.choices(words, cum_weights=weights, k=chance.randint(8, 20)))
            for words, weights, space in languages * (LINES_A_DAY // 2)
        ]
        if not day:
            lines[:2] = FACTS
        path = folder / "memory" / f"{date(2025, 1, 1) + timedelta(day)}.md"
        path.write_text("".join(f"- {line}\n" for line in lines), encoding="utf-8")
    return path


def timed(index: MemoryIndex, query: str, fact: str | None = None) -> float:
    started = time.perf_counter()
    hits = index.search(query)
    elapsed = time.perf_counter() - started
    if not hits or (fact and fact not in hits[0].content):
        raise AssertionError(f"{query} found {hits[:1]}.")
    return elapsed * 1000


def main() -> None:
    with machine.scratch() as folder:
        today, index = write_memories(folder), MemoryIndex(folder)
        print(f"Indexing {DAYS * LINES_A_DAY:,} lines: {timed(index, 'user') / 1000:.1f} s")
        times = {name: [timed(index, *QUERIES[name]) for _ in range(ROUNDS)] for name in QUERIES}
        for number in range(ROUNDS):
            with today.open("a", encoding="utf-8") as file:
                file.write(f"- Order x{number} has shipped\n")
            times.setdefault("after an append", []).append(timed(index, f"x{number}"))
    print(f"{'ms':<26}{'median':>8}{'worst':>8}")
    for name, each in times.items():
        print(f"{name:<26}{statistics.median(each):>8.1f}{max(each):>8.1f}")
    if max(map(statistics.median, times.values())) > TARGET_MS:
        sys.exit(f"A median is over the target of {TARGET_MS} ms.")


if __name__ == "__main__":
    main()
