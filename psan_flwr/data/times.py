"""A manifest's times: in ISO 8601, or as a spreadsheet spells them again."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from psan_flwr.errors import DataError

_SPELLED = re.compile(
    r"(\d{1,4})([./-]) ?(\d\d?)\2 ?(\d{1,4}),? +(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))? ?([AP]M)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"(\d{5}|\d{10})([.,]\d+)?")  # a spreadsheet's days, or seconds since 1970
_DAYS_TO_1970, _DAY = 25_569, 86_400  # from a spreadsheet's day 0; seconds


def parse_times(texts: Iterable[str]) -> list[float | None]:
    """Give seconds since 1970. A time without a zone counts as UTC, alike on every machine.

    Whether the day or the month comes first must follow from the whole column.
    """
    texts = list(texts)
    day_first, month_first = ([_parsed(text, first) for text in texts] for first in (True, False))
    if day_first.count(None) != month_first.count(None):
        return min(day_first, month_first, key=lambda times: times.count(None))
    for text, one, other in zip(texts, day_first, month_first, strict=True):
        if one != other:
            raise DataError(
                f"The time {text!r} may have its day or its month first. Save the times as "
                "2026-03-01 14:05:09."
            )
    return day_first


def _parsed(text: str, is_day_first: bool) -> float | None:
    with suppress(ValueError):
        if _NUMBER.fullmatch(text):
            number = float(text.replace(",", "."))
            return number if number > 1e5 else round((number - _DAYS_TO_1970) * _DAY, 3)
        if spelled := _SPELLED.fullmatch(" ".join(text.split())):
            return _spelled(spelled, is_day_first)
        if len(text) > len("2026-12-31"):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def _spelled(match: re.Match[str], is_day_first: bool) -> float:
    first, separator, second, third, hours, minutes, seconds, half = match.groups()
    if len(first) > 2:
        year, month, day = int(first), int(second), int(third)
    else:
        day, month = map(
            int, (first, second) if is_day_first or separator == "." else (second, first)
        )
        year = int(third) + 2000 * (len(third) <= 2)
    hour = int(hours) % 12 + 12 * (half.upper() == "PM") if half else int(hours)
    minute = datetime(year, month, day, hour, int(minutes), tzinfo=UTC)
    return minute.timestamp() + float((seconds or "0").replace(",", "."))
