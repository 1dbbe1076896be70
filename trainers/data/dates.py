"""Puts groups that are named by dates in order of time, however the dates are written."""

import itertools
import re
from collections.abc import Sequence
from datetime import datetime

from trainers.data.dataset import Label

_WITH_NUMBERS = ("%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%y %m %d", "%m %Y")
_WITH_NAMES = (
    "%d %b %Y",
    "%d %b %y",
    "%b %d %Y",
    "%Y %b %d",
    "%b %Y",
    "%b %y",
    "%Y %b",
    "%d %b",
    "%b %d",
    "%b",
)
_DAYS = (*_WITH_NUMBERS, *_WITH_NAMES, *(each.replace("%b", "%B") for each in _WITH_NAMES))
_TIMES = ("", " %H %M", " %H %M %S", " %I %M %p", " %I %M %S %p")
_YEARS = range(1900, 2100)


def orders_in_time(names: Sequence[Label]) -> list[list[Label]]:
    """Returns the names in time order, once for each date format that gives a different order.

    The list is empty if the names are not dates. Dates like 2024-01-31 are skipped: they already sort.
    """
    texts = [_plain(str(name)) for name in names]
    if all(re.fullmatch(r"\d+([.,]\d+)?", str(name)) for name in names):
        return []
    orders: list[list[Label]] = []
    for day, time in itertools.product(_DAYS, _TIMES):
        try:
            dates = [datetime.strptime(text, day + time) for text in texts]
        except ValueError:
            continue
        if any(date.year not in _YEARS for date in dates):
            continue
        order = sorted(range(len(names)), key=dates.__getitem__)
        readings = [order]
        if "y" not in day.lower():  # November to February may lie in one year, or in two
            gaps = [(dates[later] - dates[earlier]).days for earlier, later in itertools.pairwise(order)]
            if gaps and max(gaps) > 366 - sum(gaps):
                start = gaps.index(max(gaps)) + 1
                readings.append(order[start:] + order[:start])
        for reading in readings:
            if (named := [names[place] for place in reading]) not in orders:
                orders.append(named)
    return orders


def _plain(name: str) -> str:
    """Returns a date with single spaces between its parts, and a quarter replaced by its last month."""
    name = re.sub(r"(?i)^q([1-4])(?=\W\d{4}$)", lambda found: str(3 * int(found[1])), name)
    return " ".join(re.findall(r"\d+|[^\W\d_]+", name))
