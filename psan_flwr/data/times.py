"""Start times of captures, as a manifest or an array spells them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from psan_flwr.errors import DataError

_SPELLED = re.compile(
    r"(\d{1,4})([./-]) ?(\d\d?)\2 ?(\d{1,4})"
    r"(?:,? +(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)?)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by number of digits
_DAY, _DAYS_TO_1970 = 86_400, 25_569  # seconds, and days from a spreadsheet's day 0
_YEAR_2000, _YEAR_2100 = 946_684_800, 4_102_444_800
_LONGEST_RELATIVE = 1e7  # seconds: smaller numbers count from an origin of the user's own


def parse_times(texts: Iterable[str], may_be_days: bool = True) -> list[float | None]:
    """Return seconds since 1970, or None for text that is no time from 1970 to 2100.

    A time without a zone counts as UTC. The whole column decides whether the day or the month
    comes first and, if it `may_be_days`, whether its numbers are a spreadsheet's days.
    """
    texts = [" ".join(text.split()) for text in texts]
    day_first, month_first = ([_parsed(text, first) for text in texts] for first in (True, False))
    times = min(day_first, month_first, key=lambda times: times.count(None))
    if day_first.count(None) == month_first.count(None):
        for text, one, other in zip(texts, day_first, month_first, strict=True):
            if one != other:
                raise DataError(
                    f"The time {text!r} may have its day or its month first. Save the times as "
                    "2026-03-01 14:05:09."
                )
    small = {time for time in times if time is not None and time < _LONGEST_RELATIVE}
    from_days = {time: round((time - _DAYS_TO_1970) * _DAY, 3) for time in small}
    if may_be_days and all(_YEAR_2000 <= time < _YEAR_2100 for time in from_days.values()):
        return [time and from_days.get(time, time) for time in times]
    return times


def not_a_time(text: str) -> str:
    """Return the end of an error message about text that `parse_times` could not read."""
    return (
        f"{text!r} is not a time from 1970 to 2100. Write it as 2026-03-01T14:05:09.2 or as "
        "seconds since 1970, or leave it empty."
    )


def _parsed(text: str, is_day_first: bool) -> float | None:
    with suppress(ValueError):
        if _NUMBER.fullmatch(text):
            return _from_number(float(text.replace(",", ".")))
        if spelled := _SPELLED.fullmatch(text):
            time = _from_parts(spelled, is_day_first)
        else:
            moment = datetime.fromisoformat(text)
            time = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if -_DAY <= time < _YEAR_2100:  # a board without a clock starts in 1970, in any zone
            return time
    return None


def _from_number(number: float) -> float | None:
    if abs(number) < _LONGEST_RELATIVE:
        return number
    times = [number / per_second for per_second in (1, 1e3, 1e6, 1e9)]
    if (form := _COMPACT_FORMATS.get(len(digits := f"{number:.0f}"))) and number.is_integer():
        with suppress(ValueError):
            times.append(datetime.strptime(digits, form).replace(tzinfo=UTC).timestamp())
    return next((time for time in times if _YEAR_2000 <= time < _YEAR_2100), None)


def _from_parts(match: re.Match[str], is_day_first: bool) -> float:
    first, separator, second, third, hours, minutes, seconds, half = match.groups("0")
    if len(first) > 2:
        year, month, day = int(first), int(second), int(third)
    else:
        day, month = map(
            int, (first, second) if is_day_first or separator == "." else (second, first)
        )
        year = int(third) + 2000 * (len(third) <= 2)
    hour = int(hours) % 12 + 12 * (half.upper() == "PM") if match[8] else int(hours)
    minute = datetime(year, month, day, hour, int(minutes), tzinfo=UTC)
    return minute.timestamp() + float(seconds.replace(",", "."))
