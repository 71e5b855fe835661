"""Gives a model that has just been fitted its threshold or its intervals."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from minrisk import blas
from minrisk.arrays import Array, Matrix
from minrisk.data import Dataset, Part
from minrisk.design.rows import Rows
from minrisk.encoding import Table
from minrisk.encoding.matrix import read_as_trained
from minrisk.encoding.surprises import Surprises
from minrisk.fitting.calibration.cross_validation import ENOUGH, CrossValidation, Fitter, Unseen
from minrisk.fitting.calibration.intervals import MOST_ROWS, conformal_intervals
from minrisk.fitting.calibration.threshold import find_cutoff
from minrisk.fitting.setup import Setup
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import (
    FEWEST_ROWS,
    LaterRows,
    OutOfFold,
    count_units,
    goes_forward,
)
from minrisk.model import Model
from minrisk.model.deferred import Deferred
from minrisk.model.intervals import Intervals, Later
from minrisk.targets import Classes, Quantities
from minrisk.threads import Team, teamwork
from minrisk.warning import silenced, warn

# Of a wide table, fewer rows are copied.
COPIED_CELLS = 2**22
# A series has at least this many dates, and at most this many of its last rows are back-tested.
FEWEST_DATES, MOST_IN_A_SERIES = 40, 200_000
SEED = np.random.SeedSequence(0)


def calibrated(model: Model, setup: Setup, tuned: OutOfFold | None, fit: Fitter | None) -> Model:
    """`tuned` has scores from tuning. `fit` is None if fits to some rows cannot repeat this one."""
    target, task, wanted = model.target, setup.task, model.spec.intervals
    if isinstance(target, Classes) and target.threshold:
        folds = CrossValidation.of(model, task, fit) if fit else None
        cutoff = find_cutoff(model, target, task, folds)
        return replace(model, target=replace(target, cutoff=cutoff))
    # A streamed fit cannot wait, since its rows are gone afterwards.
    wanted = wanted is True or (wanted and not task.data.is_streamed)
    if not (target.has_intervals and wanted and fit and setup.problem.rows.count >= FEWEST_ROWS):
        return model
    work = _work(model, setup, tuned, fit)
    if series := _as_a_series(model, task, fit):
        work = partial(_also_for_later_rows, work, model, *series)
    is_now = model.spec.intervals is True
    return replace(model, calibration=work() if is_now else Deferred(work, "intervals"))


def with_intervals(model: Model, unseen: Unseen) -> Model:
    """The model with intervals from these rows' errors. The rows need have no order in time."""
    sampled = _sampled(unseen.part, unseen.scores)
    return replace(model, calibration=_conformal(model, sampled, in_time=False))


def with_intervals_from_folds(model: Model, unseen: Unseen, task: Task, fit: Fitter) -> Model:
    """For errors that the model's own validation on the task has already given."""
    in_time = goes_forward(model.spec.cv, task.coded, task.part.X)
    work = partial(_conformal, model, _sampled(unseen.part, unseen.scores), in_time=in_time)
    if series := _as_a_series(model, task, fit):
        work = partial(_also_for_later_rows, work, model, *series)
    return replace(model, calibration=Deferred(work, "intervals") if series else work())


def _work(
    model: Model, setup: Setup, tuned: OutOfFold | None, fit: Fitter
) -> Callable[[], Intervals]:
    task = setup.task
    if task.data.is_streamed:
        return lambda: _conformal(model, CrossValidation.of(model, task, fit).run(), in_time=False)
    if tuned:
        rows = np.flatnonzero(task.coded.counted)[tuned.rows]
        # Tuning's scores serve if there are as many as further fits would give.
        wanted = min(ENOUGH, count_units(task.coded)) if model.spec.cv is None else 1
        if count_units(task.coded.take(rows)) >= wanted:
            in_time = goes_forward(model.spec.cv, task.coded, task.part.X)
            unseen = _sampled(task.part, tuned.scores, rows)
            return partial(_conformal, model, unseen, in_time=in_time)
    task = replace(task, data=Dataset.in_memory(task.part.detached()))
    folds = CrossValidation.of(model, task, fit)
    return partial(_by_further_fits, model, folds, setup.matrix_of, _checksum(setup.problem.rows))


def _as_a_series(model: Model, task: Task, fit: Fitter) -> tuple[int, CrossValidation] | None:
    """If the rows are sorted by a date that the model uses: that column, and folds by it."""
    encoding, part = model.encoding, task.data.whole
    if part is None or model.spec.has_own_splits or part.groups is not None:
        return None
    for j in (j for j in encoding.of_kinds("date") if model.support[j]):
        days = read_as_trained(part.table, encoding.column(j), j, Surprises())
        way = 1 if days[-1] > days[0] else -1
        rows = np.flatnonzero(task.coded.counted)[::way][-MOST_IN_A_SERIES:]
        if (np.diff(days[rows]) >= 0).all() and len(np.unique(days[rows])) >= FEWEST_DATES:
            ordered = Task.under(task.target, Dataset.in_memory(part.take(rows)), Team())
            folds = CrossValidation.of(model, ordered, fit)
            return j, replace(folds, cv=LaterRows.by(days[rows]))
    return None


def _also_for_later_rows(
    work: Callable[[], Intervals], model: Model, date: int, folds: CrossValidation
) -> Intervals:
    """Folds at random know each row's neighbours in time, and a forecast does not."""
    intervals, column = work(), model.encoding.column(date)
    place = int(np.argmax(model.encoding.features.sources == date))
    last = (
        column.high if model.hypothesis.is_linear else (column.high - column.center) / column.scale
    )
    try:
        unseen = folds.run()
    except (ArithmeticError, ValueError) as error:
        warn(f"The intervals may be too narrow for later rows, since a back-test failed. {error}")
        return intervals
    later = _conformal(model, _sampled(unseen.part, unseen.scores), in_time=True)
    return replace(intervals, later=Later(place, last, later))


def _by_further_fits(
    model: Model, folds: CrossValidation, matrix_of: Callable[[Table], Matrix], checksum: Array
) -> Intervals:
    """The folds refer to the user's X, which may have been overwritten since."""
    with silenced(), teamwork(model.spec.n_jobs) as team:
        try:
            now = _checksum(folds.task.rows(matrix_of, team))
        except ValueError:
            now = np.array(np.nan)
    if not np.allclose(now, checksum, rtol=1e-9, atol=0):
        raise ValueError(
            "X has been changed in place since the fit. Fit with intervals=True, or call "
            "calibrate with rows that the model has not seen."
        )
    unseen, in_time = folds.run(), goes_forward(folds.cv, folds.task.coded, folds.task.part.X)
    return _conformal(model, _sampled(unseen.part, unseen.scores), in_time=in_time)


def _sampled(part: Part, scores: Array, rows: Array | None = None) -> Unseen:
    """A copy of at most as many of the scored rows as the intervals need."""
    rows = np.arange(part.count) if rows is None else rows
    most = int(np.clip(COPIED_CELLS // part.table.shape[1], ENOUGH, MOST_ROWS))
    kept = np.sort(np.random.default_rng(0).permutation(len(rows))[:most])
    return Unseen(part.take(rows[kept]), scores[kept])


def _conformal(model: Model, unseen: Unseen, *, in_time: bool) -> Intervals:
    target = model.target
    assert isinstance(target, Quantities)
    with silenced():
        coded = Task.under(target, Dataset.in_memory(unseen.part), Team()).coded
        rows = np.flatnonzero(coded.counted)
        coded, X = coded.take(rows), model.encode(unseen.part.X)[rows]
    if model.spec.max_columns:
        # Their width must not need a column that the model does without.
        X = X * model.coefficients.reshape(-1, X.shape[1]).any(axis=0)
        X = sparse.csr_array(X) if sparse.issparse(X) else X
    predictions = target.means(
        target.shifted(unseen.scores, unseen.part.offset)[rows], coded.exposure
    )
    coded, predictions = (
        replace(coded, y=coded.y[:, target.centres]),
        predictions[:, target.centres],
    )
    # This may run after the fit, and must round as it would within it.
    with blas.single_threaded():
        return conformal_intervals(coded, X, predictions, model.loss, in_time=in_time)


def _checksum(rows: Rows) -> Array:
    """A random sum of each encoded column, in which every cell has a part."""
    factors = np.random.default_rng(SEED).uniform(-1, 1, rows.count) / rows.normalised_weights
    return rows.gather(factors[:, None])[:-1]
