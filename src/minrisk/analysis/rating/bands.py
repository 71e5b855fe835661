"""Bands of numbers or dates with about equal exposure, cut at round values.

A band holds its lower edge and not its upper one, so equal values always share a band.
"""

import math
from collections.abc import Callable, Iterator
from itertools import count, pairwise

import numpy as np

from minrisk.analysis.metrics.experience import in_equal_parts, nearest_cuts
from minrisk.runtime.arrays import Array

# To reach a rounder value, an edge may move by this share of a band's exposure.
LEEWAY = 0.3
SECONDS_PER_DAY = 86_400


def round_edges(distinct: Array, exposure: Array, bands: int, *, are_days: bool) -> Array:
    """For rising values, each with some exposure."""
    if len(distinct) <= bands:
        return distinct[1:]
    cumulative, edges = in_equal_parts(exposure, bands), []
    fills_a_band = np.diff(cumulative, prepend=0) > 1 - LEEWAY
    for cut in nearest_cuts(cumulative).tolist():
        # A cut lies before the value at its position, so `cumulative[cut − 1]` is below it.
        ideal = round(cumulative[cut - 1])
        first, last = np.searchsorted(cumulative[:-1], [ideal - LEEWAY, ideal + LEEWAY])
        if fills_a_band[cut - 1] or fills_a_band[cut]:
            first, last = cut - 1, cut
        low, near, high = distinct[[min(first, cut - 1), cut, max(last, cut)]].tolist()
        trials = _dates_near(near) if are_days else _numbers_near(near, max(abs(low), abs(high)))
        edges.append(next(edge for edge in trials if low < edge <= high))
    return np.unique(edges)


def _numbers_near(value: float, size: float) -> Iterator[float]:
    """Its neighbours among ever finer multiples: of 100, 50, 10, 5, 1, 0.5 and so on."""
    for digits in count(-math.ceil(math.log10(size))):
        if digits > 15 - math.log10(size):
            break
        for step in (10.0**-digits, 10.0**-digits / 2):
            both = (round(way(value / step) * step, digits + 1) for way in (math.floor, math.ceil))
            yield from sorted(both, key=lambda edge: abs(edge - value))
    yield value


def _dates_near(days: float) -> Iterator[float]:
    """The starts of the years, months, days, hours and minutes on both sides."""
    moment = _moment(days)
    for unit in "YMDhm":
        starts = (moment.astype(f"M8[{unit}]") + np.arange(2)).astype("M8[s]")
        both = starts.astype(np.int64) / SECONDS_PER_DAY
        yield from sorted(both.tolist(), key=lambda edge: abs(edge - days))
    yield days


def band_names(distinct: Array, edges: Array, *, are_days: bool) -> list[str]:
    """One for each of the `len(edges) + 1` bands. A band of one value is named by it."""
    spell: Callable[[float], str] = _spell_date if are_days else _spell_number
    are_whole = not ((distinct % 1).any() or (edges % 1).any())
    below, above = ("before {}", "{} or later") if are_days else ("under {}", "{} or more")
    bounds, names = [-np.inf, *edges.tolist(), np.inf], []
    places = np.searchsorted(distinct, bounds).tolist()
    for (low, high), (start, stop) in zip(pairwise(bounds), pairwise(places), strict=True):
        if stop - start == 1:
            names.append(spell(distinct[start]))
        elif low == -np.inf:
            names.append("all" if high == np.inf else below.format(spell(high)))
        elif high == np.inf:
            names.append(above.format(spell(low)))
        else:
            end = spell(high - 1) if are_whole else f"<{spell(high)}"
            names.append(f"{spell(low)} to {end}")
    return names


def _spell_number(value: float) -> str:
    # A value that was stored in single precision has no more digits than that.
    is_single = value % 1 and abs(value) < 1e7 and float(np.float32(value)) == value
    return str(np.float32(value)) if is_single else f"{value:z.15g}"


def _spell_date(days: float) -> str:
    return str(_moment(days)).replace("T00:00:00", "").replace("T", " ")


def _moment(days: float) -> np.datetime64:
    return np.datetime64(round(days * SECONDS_PER_DAY), "s")
