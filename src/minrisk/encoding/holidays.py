"""Indicators of public holidays, and of the working days around them."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from minrisk.arrays import Array
from minrisk.errors import option
from minrisk.warning import ignored

# A model keeps the holidays of this many years before and after its training rows.
YEARS_KEPT = 20
# By the number of days since a holiday. The first that applies to a working day counts.
AROUND = {1: "day after", -1: "day before", 2: "days after", -2: "days before"}
AROUND |= {3: AROUND[2], -3: AROUND[-2]}
# These also stand for any holiday that training did not see.
GENERAL = ANY, ON_A_WEEKEND, NEXT_TO_ONE = (
    "is a holiday",
    "is a weekend holiday",
    "adjoins a holiday",
)
EPOCH = datetime.date(1970, 1, 1).toordinal()


@dataclass(frozen=True)
class Holidays:
    """Each of the `days` since 1970 has a 1 in the term at its entry in `places`.

    A day may be listed twice. The list covers the days from `first` to `last`. It is part of the
    model, so that predictions do not change with the version of the `holidays` package.
    """

    terms: tuple[str, ...]
    days: tuple[int, ...]
    places: tuple[int, ...]
    first: int
    last: int

    @classmethod
    def learn(cls, region: str, low: float, high: float, *, general: bool) -> Holidays:
        """With the terms that occur between two days. The `general` ones are sums of others."""
        start, end = (_year_of(day) for day in (low, high))
        years = range(max(start - YEARS_KEPT, 2), min(end + YEARS_KEPT, 9998) + 1)
        marks = [mark for mark in _marks(region, years) if general or mark[1] not in GENERAL]
        seen = {term for day, term in marks if np.floor(low) <= day <= high}
        terms = tuple(sorted(seen, key=lambda term: (term not in GENERAL, term)))
        kept = [(day, terms.index(term)) for day, term in marks if term in seen]
        days, places = zip(*kept, strict=True) if kept else ((), ())
        first, after = (datetime.date(y, 1, 1).toordinal() - EPOCH for y in (years[0], years.stop))
        return cls(terms, days, places, first, after - 1)

    def table(self) -> tuple[Array, Array]:
        """The distinct days, and a row of terms for each, with a last row for any other day."""
        days, rows = np.unique(np.array(self.days, np.int64), return_inverse=True)
        values = np.zeros((len(days) + 1, len(self.terms)), np.int8)
        values[rows, np.array(self.places, np.int64)] = 1
        return days, values

    def __call__(self, moments: Array) -> Array:
        (days, values), own = self.table(), np.floor(moments)
        return np.asarray(values[np.where(np.isin(own, days), days.searchsorted(own), -1)])

    def lacks(self, moments: Array) -> Array:
        return np.asarray((moments < self.first) | (moments >= self.last + 1))


def _year_of(day: float) -> int:
    return int(np.datetime64(int(np.floor(day)), "D").astype("datetime64[Y]").astype(int)) + 1970


@lru_cache(maxsize=16)
def _marks(region: str, years: range) -> list[tuple[int, str]]:
    names, weekend = _look_up(region, years)

    def terms_of(day: int) -> Iterator[str]:
        is_weekend = (day + 3) % 7 in weekend  # 1970 began on a Thursday.
        if day in names:
            yield ON_A_WEEKEND if is_weekend else ANY
            yield f"is {names[day]}" + " on a weekend" * is_weekend
        elif not is_weekend:
            since = next(step for step in AROUND if day - step in names)
            yield from [NEXT_TO_ONE] * (abs(since) == 1)
            yield f"is {AROUND[since]} {names[day - since]}"

    days = sorted({day + step for day in names for step in (0, *AROUND)})
    return [(day, term) for day in days for term in terms_of(day)]


def _look_up(region: str, years: range) -> tuple[dict[int, str], set[int]]:
    """Each holiday's name by its day, and the weekdays of the weekend."""
    import holidays

    country, _, part = str(region).partition("-")
    try:
        # Without a language, the names would follow the machine's locale.
        with ignored("Requested Holidays are available only"):
            found = holidays.country_holidays(
                country.upper(), subdiv=part.upper() or None, years=years, language="en_US"
            )
    except NotImplementedError:
        raise ValueError(
            f"{option('holidays', region)} names no country or region that the holidays package "
            "knows. Give an ISO 3166 code, such as US, or DE-BY for Bavaria."
        ) from None
    # A day off in lieu counts as the holiday itself, and two on one day as the first.
    names = {
        day.toordinal() - EPOCH: re.sub(r" \([^)]*(observed|estimated)\)|;.*", "", name)
        for day, name in found.items()
    }
    return names, set(found.weekend)
