"""One row of the table."""

import math
from typing import NamedTuple


class Finding(NamedTuple):
    measure: str
    value: float
    unit: str
    target: str = ""
    met: bool | None = None
    detail: str = ""
    series: tuple[tuple[float, float], ...] = ()  # for a plot

    def at_most(self, limit: float) -> "Finding":
        met = None if math.isnan(self.value) else self.value <= limit
        return self._replace(target=f"at most {limit:,g}", met=met)

    def at_least(self, limit: float) -> "Finding":
        return self._replace(target=f"at least {limit:,g}", met=self.value >= limit)


def ratio(measure: str, large: float, small: float, unit: str) -> Finding:
    times = large / small if small else math.nan  # some file systems count no writes
    return Finding(measure, times, "times", detail=f"{large:.2f} against {small:.2f} {unit}")
