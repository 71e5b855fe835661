"""`evaluate` and `score_model`: from their arguments to the rows and models to score."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.analysis.evaluation import external, model_selection
from minrisk.analysis.evaluation.evaluation import Evaluation, series_notice
from minrisk.analysis.evaluation.external import Estimator, ExternalSpec, Scored, with_positive
from minrisk.analysis.evaluation.model_selection import Announcer, Candidates, announcer
from minrisk.analysis.evaluation.resampling import Resampling, scorecard_of
from minrisk.analysis.evaluation.scorecard import Scorecard
from minrisk.fitting.task import Task
from minrisk.losses import resolve_loss
from minrisk.model import Fitted, Learner, Model, Spec, as_model
from minrisk.model.intervals import rows_needed
from minrisk.model.spec import declared_inputs
from minrisk.runtime import progress
from minrisk.runtime.errors import counted, named
from minrisk.runtime.threads import ThreadPool, thread_pool
from minrisk.runtime.warning import warn
from minrisk.tables.dataset import Dataset, Partition, follow_up
from minrisk.tables.dataset.lazy import is_lazy
from minrisk.tables.dataset.partition import is_name, is_per_row, resolve_columns
from minrisk.tables.dataset.splits import hold_out, k_fold_splits, rolling_origin_splits
from minrisk.targets import KINDS
from minrisk.targets.means import with_mean_amounts


def evaluate(
    model: Learner | Estimator | Mapping[str, Learner | Estimator],
    X: Any,
    y: Any,
    *,
    holdout: float = 0.2,
    folds: int | None = None,
    groups: Any = None,
    time: Any = None,
    test: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    event: Any = None,
    entry: Any = None,
    strata: Any = None,
    coverage: float | None = 0.9,
    positive: Any = None,
    random_state: int | None = 0,
    verbose: bool | Announcer = False,
) -> Evaluation:
    """Fit a copy of a model on some rows, and score it on the others, which it learns nothing from.

    Parameters
    ----------
    model : Regressor, Classifier, Survival, scikit-learn estimator, or dict of them
        Of several named ones, the best by validation on the training rows is chosen, and its
        scores are compared with each other's.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        It may be a polars LazyFrame or a Dask collection, as in `fit`.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets, or their names in a frame X.
    holdout : float or int, default=0.2
        The share of the rows to hold out, or their number. By default they are taken at random.
    folds : int, optional
        Hold out every row once, in this many folds. On a small table, the scores are then surer.
        With a `time` it is a back-test: each of the last windows of `holdout` rows is predicted
        from all rows before it. A share is lowered until the windows lie in the later half.
    groups, time : str or array-like of shape (n_rows,), optional
        A column's name, or a value for each row. Whole groups are held out, or the latest rows,
        and all validation within the fit does the same. The groups' column is not an input, unless
        the encoder gives it a role. Rows whose errors persist along a date take that as their time,
        unless `time` is False.
    test : tuple (X, y), optional
        Rows to score on, in place of a part of X. They have weights, groups or a time only if
        those are given as the names of columns.
    sample_weight, exposure, offset : str or array-like of shape (n_rows,), optional
        Those of `fit`, or the names of columns that hold them.
    event, entry, strata : str or array-like of shape (n_rows,), optional
        Those of `Survival.fit`, whose time is `y` here.
    coverage : float or None, default=0.9
        That of the prediction intervals to measure, for a regressor. None skips them.
    positive : class label, optional
        Of two classes, the one that scores such as the precision are about. The default is that
        of the model's threshold, or else the later in order.
    random_state : int or None, default=0
        Fixes which rows are held out.
    verbose : bool or callable, default=False
        True prints each stage, above a progress bar. A function is called with its description.

    Returns
    -------
    Evaluation
        With `scores`, `baseline`, `checks` and `predictions`. Printing it shows a table, and
        `refit()` gives the model of all rows.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[day] for day in range(50)], [2 * day + day % 2 for day in range(50)]
    >>> result = evaluate(Regressor(), X, y, time=range(50), holdout=10)
    >>> result.rows.tolist()[:3], round(result.scores["mae"].value, 1)
    ([40, 41, 42], 0.5)
    """
    learners = dict(model) if isinstance(model, Mapping) else {"model": model}
    specs = _specs_of(learners)
    if groups is not None and time is not None and time is not False:
        raise ValueError("Hold out whole groups or the latest rows, not both.")
    if folds is not None and test is not None:
        raise ValueError("Score in folds or on a test set, not both.")
    if coverage is not None:
        rows_needed(coverage)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight}
    extras |= {"offset": offset, "exposure": exposure}
    extras |= {"event": event, "entry": entry, "strata": strata}
    ours = [one for one in specs.values() if isinstance(one, Spec)]
    first, *_ = ours or [one.spec for one in specs.values() if isinstance(one, ExternalSpec)]
    options: dict[str, Any] = {"memory": first.memory, "seed": random_state or 0}
    options["date_order"] = getattr(first.encoder, "date_order", None)
    options["inputs"] = declared_inputs(first.encoder)
    test_set = None if test is None else _test_set(test, X, y, extras, options)
    given = {"X": X, "y": y}
    if test is not None and is_lazy(test[0]) and not is_lazy(X):
        given = resolve_columns(given)
    whole = Dataset.of(**given, **options, **extras).persist()
    run = Resampling(specs, coverage, positive, announcer(verbose))

    def kinds(part: Partition) -> Any:
        return next(kind for kind in KINDS[first.task] if kind.takes(part.y)).strata(part)

    for spec in ours:
        whole = with_mean_amounts(resolve_loss(spec.loss, spec.task), whole)
    if first.task == "survival":
        _check_follow_up(first, whole)
    whole = model_selection.with_series(specs, whole)
    with progress.shown(verbose), thread_pool(first.n_jobs) as pool, _naming_a_series(whole):
        data = whole.materialize(pool)
        in_time = bool(data.whole and data.whole.time is not None)
        data = (data if in_time else data.for_folds()).with_size()
        if folds is not None and in_time:
            found = run.in_folds(data, rolling_origin_splits(data, folds, holdout), folds)
        elif folds is not None:
            found = run.in_folds(data, k_fold_splits(data, folds, kinds, random_state), folds)
        elif test_set is not None:
            if (test_set := test_set.materialize(pool)).has_groups:
                _warn_of_shared_groups(data, test_set)
            found = run.on((data, test_set), is_test=True)
        else:
            found = run.on(hold_out(data, holdout, kinds, random_state), is_test=False)
    card, selection, holdout_fit = found
    learner = learners[selection.best]
    if isinstance(learner, Learner) and isinstance(selection.model, Model):
        card = replace(card, model=learner.with_model(selection.model))
    split = "time" if in_time else "groups" if whole.has_groups else "random"
    return Evaluation(
        **vars(card),
        split="test" if test else split,
        folds=folds,
        selection=selection,
        holdout_fit=holdout_fit,
        whole=whole,
    )


def score_model(
    model: Fitted | Estimator | Mapping[str, Fitted | Estimator],
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    event: Any = None,
    entry: Any = None,
    strata: Any = None,
    coverage: float | None = 0.9,
    positive: Any = None,
) -> Scorecard:
    """Score a fitted model on rows with known targets, beside the best constant for them.

    Parameters
    ----------
    model : Regressor, Classifier, Survival, Model, scikit-learn estimator, or dict of them
        A fitted one. Of several named ones, the first is compared with each of the others.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        It may be a polars LazyFrame or a Dask collection.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The true targets, or their names in a frame X.
    groups, time : str or array-like of shape (n_rows,), optional
        They say which rows are not independent, and so widen the confidence intervals. These and
        the next six are by default the columns that the model remembers.
    sample_weight, exposure, offset : str or array-like of shape (n_rows,), optional
        Those of `fit`, or the names of columns that hold them.
    event, entry, strata : str or array-like of shape (n_rows,), optional
        Those of `Survival.fit`, whose time is `y` here.
    coverage : float or None, default=0.9
        That of the prediction intervals to measure, for a regressor. None skips them.
    positive : class label, optional
        As in `evaluate`.

    Returns
    -------
    Scorecard
        With `scores`, `baseline`, `gain` and `predictions`. Printing it shows a table.

    Examples
    --------
    >>> from minrisk import Classifier
    >>> model = Classifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> card = score_model(model, [[0], [2], [2], [5]], ["low", "low", "high", "high"])
    >>> card.scores["accuracy"].value, card.baseline["accuracy"].value
    (0.75, 0.5)
    """
    given = dict(model) if isinstance(model, Mapping) else {"model": model}
    _check_names(given)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight}
    extras |= {"offset": offset, "exposure": exposure}
    extras |= {"event": event, "entry": entry, "strata": strata}
    pairs = {name: _model_and_rows(one, X, y, extras) for name, one in given.items()}
    _require_one_task([fitted.spec for fitted, _ in pairs.values()])
    _require_one_follow_up(list(pairs.values()))
    models = {name: with_positive(fitted, positive) for name, (fitted, _) in pairs.items()}
    models = external.with_one_criterion(models)
    card = scorecard_of({name: (models[name], pairs[name][1]) for name in given}, None, coverage)
    return replace(card, model=next(iter(given.values())))


def _model_and_rows(given: Any, X: Any, y: Any, extras: dict[str, Any]) -> tuple[Scored, Dataset]:
    if external.is_external(given):
        fitted, part = external.ExternalModel.with_rows(given, X, y, **extras)
        return fitted, Dataset.in_memory(part)
    return (model := as_model(given)), model.rows_to_score(X, y, **extras)


@contextmanager
def _naming_a_series(data: Dataset) -> Iterator[None]:
    """Nobody asked for a split by time, so an error that it may have caused says how to undo it."""
    try:
        yield
    except ValueError as error:
        if data.whole and data.whole.sampling.time == "series":
            raise ValueError(f"{error} {series_notice()}") from error
        raise


def _check_names(models: Mapping[str, object]) -> None:
    if not models:
        raise TypeError("This takes a model, or a dict of some, and the dict is empty.")
    if "constant" in models:
        raise ValueError("'constant' names the baseline. Give the model another name.")


def _require_one_task(specs: list[Spec]) -> None:
    if len({spec.task for spec in specs}) > 1:
        raise ValueError(
            "The models to compare must all be classifiers, or all regressors, or all Survival."
        )


def _check_follow_up(spec: Spec, data: Dataset) -> None:
    """Before any split, so that an error names the rows as X has them."""
    task = Task.of(spec, data, ThreadPool())
    if data.whole and np.array_equal(data.whole.time, data.whole.y):  # type: ignore[arg-type]
        raise ValueError(
            f"{named('time')} holds out the latest rows, as by their date of enrolment. The time "
            "to the event is the target, so leave it out here."
        )
    next(data.each(lambda part: task.target.encode(part, task.summary), ThreadPool()))


def _require_one_follow_up(pairs: list[tuple[Scored, Dataset]]) -> None:
    """Each model reads the columns that it remembers."""
    parts = [rows.whole for _, rows in pairs]
    for (model, _), part in zip(pairs, parts, strict=True):
        if part and not model.target.loss.ties_rows:
            model.target.require_own_roles(part)
        for role in follow_up.ROLES if part else ():
            if not np.array_equal(getattr(part, role), getattr(parts[0], role)):
                raise ValueError(f"Models with different {role} cannot be compared on these rows.")


def _specs_of(learners: Mapping[str, Learner | Estimator]) -> Candidates:
    others = {name: one for name, one in learners.items() if not isinstance(one, Learner)}
    if not learners or not all(map(external.is_external, others.values())):
        raise TypeError(
            "evaluate takes a Regressor or a Classifier, a Survival model, a scikit-learn "
            "estimator, or a dict of them."
        )
    _check_names(learners)
    specs = {name: one.to_spec() for name, one in learners.items() if isinstance(one, Learner)}
    cv = next((spec.cv for spec in specs.values()), None)
    externals = {name: ExternalSpec.of(one, cv) for name, one in others.items()}
    _require_one_task([*specs.values(), *(one.spec for one in externals.values())])
    if any(spec.has_own_splits and not hasattr(spec.cv, "split") for spec in specs.values()):
        raise ValueError("A list of splits cannot apply to a part of the rows. Use a splitter.")
    if len({repr(spec.cv) for spec in specs.values()}) > 1:
        raise ValueError("The models to choose among must share their cv, which compares them.")
    return {name: specs.get(name) or externals[name] for name in learners}


def _test_set(
    test: Any, X: Any, y: Any, extras: dict[str, Any], options: dict[str, Any]
) -> Dataset:
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise ValueError("test must be a pair (X, y).")
    names: dict[str, Any] = {role: at for role, at in extras.items() if isinstance(at, str)}
    names |= {role: extras[role] for role in follow_up.ROLES if not is_per_row(extras[role])}
    for role in ("exposure", "offset", *follow_up.ROLES):
        if extras[role] is not None and role not in names:
            raise ValueError(f"With a test set, the {role} must be the name of a column in both.")
    given = {"X": test[0], "y": test[1]}
    if is_lazy(X) and not is_lazy(test[0]) and is_name(y) and is_name(test[1]):
        given = resolve_columns(given)
    return Dataset.of(**given, **options, **names)


def _warn_of_shared_groups(data: Dataset, test: Dataset) -> None:
    if shared := len(np.intersect1d(data.lowest_group_keys(), test.lowest_group_keys())):
        warn(
            f"The test rows share {counted(shared, 'group')} with the training rows, so the "
            "scores are not those of new groups."
        )
