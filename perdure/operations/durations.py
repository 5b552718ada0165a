"""Lengths of time, as people type them."""

import re
from datetime import timedelta

from perdure.actors.errors import InputError

DAY_MS = 86_400_000

_UNITS_MS = {
    name: length
    for names, length in [
        ("s sec secs second seconds", 1000),
        ("min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", DAY_MS),
        ("w wk wks week weeks", 7 * DAY_MS),
        ("mo month months", 30 * DAY_MS),
        ("y yr yrs year years", 365 * DAY_MS),
    ]
    for name in names.split()
}
_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]+)?) *([a-z]+)(?:,? *)")


def milliseconds(duration: timedelta | str) -> int:
    if isinstance(duration, timedelta) and duration >= timedelta():
        return duration // timedelta(milliseconds=1)
    text = duration.strip().lower() if isinstance(duration, str) else ""
    parts = _PART.findall(text)
    units = {unit for _, unit in parts}
    if "m" in units:  # a wrong guess would delete what was meant to stay
        raise InputError(f"In {duration!r}, 'm' could be minutes or months. Write 'min' or 'mo'.")
    if not parts or _PART.sub("", text) or not units <= _UNITS_MS.keys():
        raise InputError(
            f"{duration!r:.60} is not a length of time. Write a number and a unit, such as 30d, "
            "'2 weeks' or 1d12h. The units are s, min, h, d, w, mo and y."
        )
    return round(sum(float(number) * _UNITS_MS[unit] for number, unit in parts))
