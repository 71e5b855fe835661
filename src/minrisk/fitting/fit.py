"""The one way from a specification and data to a model."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from minrisk.fitting import pieces, reporting, warm_start
from minrisk.fitting.assembly import with_hypothesis
from minrisk.fitting.autocorrelation import detect_series
from minrisk.fitting.baseline_hazard import require_comparisons, with_baseline
from minrisk.fitting.calibration import calibrate
from minrisk.fitting.invariance import with_invariances
from minrisk.fitting.selection import fit_selected, used_inputs
from minrisk.fitting.setup import Setup
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.strength import Fit
from minrisk.losses import resolve_loss
from minrisk.model import Model, Spec
from minrisk.model.deferred import Deferred
from minrisk.problem import Controls
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array
from minrisk.runtime.threads import ThreadPool, thread_pool
from minrisk.runtime.warning import silenced, warn
from minrisk.tables.dataset import Dataset
from minrisk.tables.dataset.resampling import representative_rows
from minrisk.tables.drift.clustering import Clustering
from minrisk.tables.drift.images import watched_columns, watched_values
from minrisk.tables.drift.profile import Profile, encoded_means, sample_rows
from minrisk.tables.encoding import Table
from minrisk.tables.encoding.input_warnings import deferred_warnings
from minrisk.tables.frames.table import is_sparse
from minrisk.targets.means import with_mean_amounts


def fit(
    spec: Spec,
    data: Dataset,
    start: Model | None = None,
    *,
    one_epoch: bool = False,
    classes: Array | None = None,
) -> Model:
    """Fit a model, from the weights of a `start` if they suit it.

    With `one_epoch`, a descent runs only its next epoch, and `classes` may name some that these
    rows lack.
    """
    controls = replace(controls_of(spec), one_epoch=one_epoch, calls_back=True)
    with progress.shown(spec.verbose), thread_pool(spec.n_jobs) as pool:
        data = with_mean_amounts(resolve_loss(spec.loss, spec.task), data.materialize(pool))
        validates = pieces.validates(spec) and not one_epoch
        data = (data.for_folds() if validates else data.for_splitter(spec.cv)).persist()
        if start and one_epoch:
            task = warm_start.next_task(start, spec, data, pool, classes)
        else:
            task = Task.of(spec, data, pool, classes)
        setup, controls = _prepare(spec, task, pool, controls, start, validates=validates)
        require_comparisons(setup)
        setup = with_invariances(setup, controls)
        fitted = setup.interruptibly(lambda: fit_selected(setup, controls))
        if message := reporting.convergence_message(fitted.solution, setup):
            from sklearn.exceptions import ConvergenceWarning  # slow to import

            warn(message, ConvergenceWarning)
        model = _model(*with_baseline(setup, fitted))
        inherited = start.seen if start and setup.encoding is start.encoding else None
        # One batch of many may be nothing like the others.
        model = replace(model, seen=(None if one_epoch else _profile(model, setup)) or inherited)
        # Fits on some of the rows could not repeat a descent that went on from earlier weights.
        is_repeatable = not one_epoch and (setup.is_exact or not controls.warm_start.members)
        # Column scales were learnt from all targets, so the folds of the tuning would flatter them.
        has_scales = setup.nystroem and setup.nystroem.kernel.column_scales is not None
        out_of_fold = None if has_scales else fitted.out_of_fold
        return calibrate(model, setup, out_of_fold, fit if is_repeatable else None)


def _prepare(
    spec: Spec,
    task: Task,
    pool: ThreadPool,
    controls: Controls,
    start: Model | None,
    *,
    validates: bool,
) -> tuple[Setup, Controls]:
    """Only the encoding knows which columns are dates, so a series may need a second setup."""
    setup, prepared = warm_start.prepare(spec, task, pool, controls, start)
    if controls.one_epoch or (dated := detect_series(task, setup.encoding)) is task.data:
        return setup, prepared
    if not (validates and dated.whole and dated.whole.sampling.time == "series"):
        return replace(setup, task=task.with_data(dated)), prepared
    with silenced():
        return warm_start.prepare(spec, task.with_data(dated.for_folds()), pool, controls, start)


def controls_of(spec: Spec) -> Controls:
    spec.validate()
    if isinstance(spec.random_state, np.random.Generator):
        seed = spec.random_state.integers(2**31)
    elif isinstance(spec.random_state, Integral):
        seed = np.random.RandomState(spec.random_state).randint(2**31 - 1)
    else:
        from sklearn.utils.validation import check_random_state  # slow to import

        seed = check_random_state(spec.random_state).randint(2**31 - 1)
    return Controls(spec.tol, spec.max_iter, int(seed), reporting.progress_reporter(spec.verbose))


def _profile(model: Model, setup: Setup) -> Deferred[Profile] | None:
    task, encoding, is_linear = setup.task, model.encoding, model.hypothesis.is_linear
    if is_sparse(task.summary.schema) or not (task.data.whole or setup.sample):
        return None
    part, count = setup.sample or task.part, task.summary.count
    # Images give only a few statistics each, so more of them are affordable.
    widest = 512 if encoding.pixels else encoding.inputs.count
    # Later rows may be like the population, or like these rows without their weights.
    samples, unweighted = [], [np.flatnonzero(part.weights)] if np.ptp(part.weights) else []
    for rows in (representative_rows(part), *unweighted):
        rows = rows[sample_rows(len(rows), min(part.table.shape[1], widest))]
        samples.append((part.table.take(rows), None if part.groups is None else part.groups[rows]))

    def profile_of(table: Table, groups: Array | None) -> Profile:
        watched = watched_columns(encoding), watched_values(encoding, table)
        clustering = None if groups is None else Clustering.of(*watched, groups, count)
        has_means = is_linear or encoding.pixels
        means = encoded_means(encoding, table, scaled=not is_linear) if has_means else None
        return replace(Profile.of(*watched, groups), means=means, clustering=clustering)

    def compute() -> Profile:
        with silenced(), deferred_warnings():
            weighted, *others = (profile_of(*sample) for sample in samples)
        return replace(weighted, unweighted=next(iter(others), None))

    return Deferred(compute, "a summary of its columns")


def _model(setup: Setup, fitted: Fit) -> Model:
    if fitted.solution.hypothesis is not None:
        setup = with_hypothesis(setup, fitted.solution.hypothesis)
    solution = setup.in_original_units(fitted.solution)
    if setup.nystroem:
        kernel, parameters = setup.nystroem.kernel, solution.parameters
        if pieces.selects_centers(setup.spec):
            kernel, parameters = kernel.pruned(parameters)
        setup, solution = with_hypothesis(setup, kernel), replace(solution, parameters=parameters)
    target, summary = setup.task.target, setup.task.summary
    regularizers = [fitted.regularizer if p is setup.regularizer else p for p in setup.regularizers]
    support = np.zeros(setup.encoding.inputs.count, bool)
    for member in solution.members:
        support[used_inputs(setup, member)] = True
    return Model(
        setup.spec,
        setup.encoding,
        replace(target, loss=solution.estimate or target.loss),
        setup.problem.hypothesis,
        solution.members,
        tuple(filter(None, regularizers)),
        solution.result,
        support,
        fitted.validation,
        warm_start.progress_to_keep(setup, solution.progress),
        roles=summary.roles,
        sampling=replace(summary.sampling, rows=round(summary.copies)),
    )
