"""One row of the table."""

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
        return self._replace(target=f"at most {limit:,g}", met=self.value <= limit)

    def at_least(self, limit: float) -> "Finding":
        return self._replace(target=f"at least {limit:,g}", met=self.value >= limit)


def ratio(measure: str, large: float, small: float, unit: str) -> Finding:
    return Finding(
        measure, large / small, "times", detail=f"{large:.2f} against {small:.2f} {unit}"
    )
