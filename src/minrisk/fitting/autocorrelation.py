"""Tells a time series from rows that merely have a date, by the autocorrelation of residuals.

The residuals are those of a quick ridge regression. White noise has the same power at every
frequency, so the periodogram test compares the power of the k lowest cosines with χ²(k) (Müller and
Watson, 2008, Testing models of low-frequency variability). Within the units of a panel, the test is
on the lag-one autocorrelation r, as is that of Durbin and Watson (1950): Durbin-Watson d ≈ 2 − 2r.
"""

from dataclasses import replace

import numpy as np
from scipy.fft import dct
from scipy.sparse.linalg import LinearOperator, lsqr
from scipy.special import chdtrc, ndtri

from minrisk.fitting.task import Task
from minrisk.linalg.statistics import centred_ranks
from minrisk.runtime.arrays import Array
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.dates import dates_of, with_time
from minrisk.tables.encoding import Encoding
from minrisk.tables.frames.values import factorize

MIN_DATES, MAX_ROWS, MAX_TARGETS, MAX_PANELS, MAX_ITER = 8, 20_000, 5, 10, 100
# The chance that independent rows pass for a series, at most.
FAMILYWISE_ERROR_RATE = 0.002
# The share of the errors' variance that must persist. Less changes no choice and no interval.
MIN_AUTOCORRELATED_SHARE = 0.05


def detect_series(task: Task, encoding: Encoding) -> Dataset:
    """The task's own data, unless it has dates of which nothing was known."""
    part = task.data.whole
    # Later rows have had less time for an event, which is no autocorrelation.
    if part is None or part.sampling.time or part.groups is not None or part.event is not None:
        return task.data
    if not (dates := dates_of(part, encoding)):
        return task.data
    rows = np.flatnonzero(task.coded.counted)
    rows = np.sort(np.random.default_rng(0).permutation(rows)[:MAX_ROWS])
    errors = _ridge_residuals(task, encoding, rows)
    panels = [panel[rows] for panel in panels_of(part, encoding)]
    level = FAMILYWISE_ERROR_RATE / (len(dates) * len(errors) * (1 + len(panels)))

    def share(own: Array, time: Array) -> float:
        within = (panel_autocorrelation(own, time, panel, level) for panel in panels)
        return max([periodogram_test(own, time, level), *within])

    shares = {j: max(share(own, time[rows]) for own in errors) for j, time in dates.items()}
    if shares[best := max(shares, key=shares.__getitem__)] >= MIN_AUTOCORRELATED_SHARE:
        return Dataset.in_memory(with_time(part, best, dates[best]))
    return Dataset.in_memory(replace(part, sampling=replace(part.sampling, time="independent")))


def panels_of(part: Partition, encoding: Encoding) -> list[Array]:
    """For each category whose levels may each have a series: the number of each row's level."""
    table, nominal = part.table, encoding.of_kinds("nominal")[:MAX_PANELS]
    return [factorize(table, encoding.locate(table)[j])[1] + 1 for j in nominal]


def periodogram_test(errors: Array, time: Array, level: float) -> float:
    """The periodogram test: the errors' excess share of variance at low frequencies, or else 0."""
    moments = np.unique(time, return_inverse=True)[1]
    count, sums = moments.max() + 1, np.bincount(moments, errors - errors.mean())
    if count < MIN_DATES or not (total := np.sum(np.square(errors - errors.mean()))):
        return 0.0
    # Each moment counts alike, however many rows it has.
    periodogram = np.square(dct(sums / np.sqrt(np.bincount(moments)), norm="ortho")[1:])
    cumulative = np.cumsum(periodogram) / (total / len(errors))
    # A slow wave shows among a few frequencies, and an autoregression among many.
    bands = np.unique(np.clip([count // 50, count // 10, count // 3], 4, count - 1))
    is_significant = chdtrc(bands, cumulative[bands - 1]) < level / len(bands)
    return float(np.max(is_significant * (cumulative[bands - 1] - bands)) / len(errors))


def panel_autocorrelation(errors: Array, time: Array, panel: Array, level: float) -> float:
    """The errors' lag-one autocorrelation within the levels of a category, if significant."""
    errors = errors - (np.bincount(panel, errors) / np.maximum(np.bincount(panel), 1))[panel]
    order = np.lexsort([np.random.default_rng(0).random(len(time)), time, panel])
    is_successor = (np.diff(panel[order]) == 0) & (np.diff(time[order]) > 0)
    products = (errors[order[1:]] * errors[order[:-1]])[is_successor]
    is_significant = products.sum() > -ndtri(level) * np.linalg.norm(products)
    return float(products.mean() / np.mean(errors**2)) if is_significant else 0.0


def _ridge_residuals(task: Task, encoding: Encoding, rows: Array) -> list[Array]:
    """For each target, as ranks, so that a few outliers decide nothing."""
    part, coded = task.part.take(rows), task.coded.take(rows)
    with silenced():
        X = encoding.matrix(part.table, compact=True)
    fixed, offset = np.ones((len(rows), 1)), part.offset
    if offset is not None:
        fixed = np.hstack([fixed, (offset - offset.mean(axis=0)) / (offset.std() or 1.0)])
    y = coded.y if coded.exposure is None else coded.y / coded.exposure[:, None]
    root_weights, width = np.sqrt(coded.weights / coded.weights.mean()), X.shape[1]
    design = LinearOperator(
        (len(rows), width + fixed.shape[1]),
        lambda theta: root_weights * (X @ theta[:width] + fixed @ theta[width:]),
        lambda errors: np.append(X.T @ (root_weights * errors), fixed.T @ (root_weights * errors)),
        dtype=np.float64,
    )
    found = []
    for target in y.T[:MAX_TARGETS]:
        target = root_weights * (target - np.average(target, weights=coded.weights))
        theta = lsqr(design, target, width / len(rows), 1e-9, 1e-9, iter_lim=MAX_ITER)[0]
        errors = (target - design @ theta) / (target.std() or 1.0)
        # What is left of an exact fit is the ridge's own bias.
        errors = errors * (errors.std() > 1e-4)
        found.append(centred_ranks(errors))
    return found
