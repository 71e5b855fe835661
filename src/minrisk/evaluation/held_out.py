"""Fits on some rows, and scores on the others."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.arrays import Array
from minrisk.data import Dataset, Part
from minrisk.data.lazy import is_lazy
from minrisk.data.part import is_name, with_columns_taken
from minrisk.data.splits import Parted, hold_out, in_folds, in_windows
from minrisk.errors import SurpriseWarning, counted
from minrisk.evaluation.choosing import Announcer, Choice, announcer, choose
from minrisk.evaluation.evaluation import Evaluation, Trial
from minrisk.evaluation.observing import MOST_SCORED, measurable, observe
from minrisk.evaluation.scorecard import Scorecard
from minrisk.model import Fitted, Learner, Model, Spec, as_model
from minrisk.model.intervals import rows_needed
from minrisk.targets import KINDS, Outcomes
from minrisk.targets.uncertainty import Scores
from minrisk.threads import teamwork
from minrisk.warning import silenced, warn

# With the scores of the candidates that lost.
Found = tuple[Scorecard, Choice, Trial | None, dict[str, Scores]]


def evaluate(
    model: Learner | Mapping[str, Learner],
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
    coverage: float | None = 0.9,
    random_state: int | None = 0,
    verbose: bool | Announcer = False,
) -> Evaluation:
    """Fit a copy of a model on some rows, and score it on the others, which it learns nothing from.

    Parameters
    ----------
    model : Regressor, Classifier, or dict of them
        Of several named ones, the best by validation on the training rows is chosen.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        It may be a polars LazyFrame or a Dask collection, as in `fit`.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The targets.
    holdout : float or int, default=0.2
        The share of the rows to hold out, or their number. By default they are taken at random.
    folds : int, optional
        Hold out every row once, in this many folds. On a small table, the scores are then surer.
        With a `time` it is a back-test: each of the last windows of `holdout` rows is predicted
        from all rows before it. A share is lowered until the windows lie in the later half.
    groups, time : str or array-like of shape (n_rows,), optional
        A column's name, or a value for each row. Whole groups are held out, or the latest rows,
        and all validation within the fit does the same. The groups' column is not an input.
    test : tuple (X, y), optional
        Rows to score on, in place of a part of X. They have weights, groups or a time only if
        those are given as the names of columns.
    sample_weight, exposure, offset : str or array-like of shape (n_rows,), optional
        Those of `fit`, or the names of columns that hold them.
    coverage : float or None, default=0.9
        That of the prediction intervals to measure, for a regressor. None skips them.
    random_state : int or None, default=0
        Fixes which rows are held out.
    verbose : bool or callable, default=False
        True prints each stage. A function is called with its description.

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
    if groups is not None and time is not None:
        raise ValueError("Hold out whole groups or the latest rows, not both.")
    if folds is not None and test is not None:
        raise ValueError("Score in folds or on a test set, not both.")
    if coverage is not None:
        rows_needed(coverage)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight}
    extras |= {"exposure": exposure, "offset": offset}
    first = next(iter(specs.values()))
    options: dict[str, Any] = {"memory": first.memory, "seed": random_state or 0}
    tested = None if test is None else _test_set(test, X, y, extras, options)
    given = {"X": X, "y": y}
    if test is not None and is_lazy(test[0]) and not is_lazy(X):
        given = with_columns_taken(given)
    whole = Dataset.of(**given, **options, **extras).held()
    run = _Run(specs, coverage, announcer(verbose))

    def strata(part: Part) -> Any:
        return next(kind for kind in KINDS[first.task] if kind.takes(part.y)).strata(part)

    with teamwork(first.n_jobs) as team:
        data = whole.in_fixed_order(team).counted()
        if folds is not None and time is not None:
            found = run.in_folds(data, in_windows(data, folds, holdout), folds)
        elif folds is not None:
            found = run.in_folds(data, in_folds(data, folds, strata, random_state), folds)
        elif tested is not None:
            if (tested := tested.in_fixed_order(team)).has_groups:
                _mention_shared_groups(data, tested)
            found = run.on((data, tested), is_test=True)
        else:
            found = run.on(hold_out(data, holdout, strata, random_state), is_test=False)
    card, choice, trial, others = found
    split = "time" if time is not None else "groups" if whole.has_groups else "random"
    return Evaluation(
        **vars(replace(card, model=learners[choice.best].with_model(choice.model))),
        others=others,
        split="test" if test else split,
        folds=folds,
        choice=choice,
        trial=trial,
        whole=whole,
    )


def score_model(
    model: Fitted,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    time: Any = None,
    sample_weight: Any = None,
    exposure: Any = None,
    offset: Any = None,
    coverage: float | None = 0.9,
) -> Scorecard:
    """Score a fitted model on rows with known targets, beside the best constant for them.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted one.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        It may be a polars LazyFrame or a Dask collection.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The true targets.
    groups, time : str or array-like of shape (n_rows,), optional
        They say which rows are not independent, and so widen the confidence intervals.
    sample_weight, exposure, offset : str or array-like of shape (n_rows,), optional
        Those of `fit`, or the names of columns that hold them.
    coverage : float or None, default=0.9
        That of the prediction intervals to measure, for a regressor. None skips them.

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
    fitted = as_model(model)
    extras = {"groups": groups, "time": time, "sample_weight": sample_weight}
    extras |= {"exposure": exposure, "offset": offset}
    return replace(_card(fitted, fitted.rows_to_score(X, y, **extras), None, coverage), model=model)


@dataclass(frozen=True)
class _Run:
    specs: Mapping[str, Spec]
    coverage: float | None
    announce: Announcer

    def on(self, parted: Parted, *, is_test: bool) -> Found:
        training, held_out = parted
        choice = self._choose(training, held_out)
        if held_out.is_streamed:
            self.announce("Scoring")
        # What only the held-out rows have is part of the test, and a refit will know it.
        with nullcontext() if is_test else silenced(SurpriseWarning):
            card = _card(choice.model, held_out, training.whole, self.coverage)
        with silenced():
            others = {
                name: _card(other, held_out, training.whole, None).scores
                for name, other in choice.fitted.items()
                if name != choice.best
            }
        return card, choice, Trial.of(choice.model, parted), others

    def in_folds(self, data: Dataset, fold: Callable[[int], Parted], count: int) -> Found:
        """The constant is one for all rows: each fold's own would lean against those it lacks."""
        choice = choose(self.specs, data, self.announce, intervals=self.coverage is not None)
        if choice.is_partial:
            choice = replace(choice, fitted={choice.best: choice.refit(data)}, is_partial=False)
        model, parts, outcomes, trial = choice.model, list[Part](), [], None
        for k in range(count):
            with silenced():
                own = self._choose(*(parted := fold(k))).model
                coverage = measurable(own, self.coverage)
                rows, seen = observe(own, parted[1], coverage, MOST_SCORED / count)
            seen = model.target.restated(seen, own.target)
            outcomes.append(replace(seen, folds=np.full(rows.count, k)))
            # Each fold of streamed rows has numbered its groups from 0.
            parts.append(
                replace(rows, keys=None if rows.groups is None else rows.groups * count + k)
            )
            trial = trial or Trial.of(own, parted)
        order: Array | slice = slice(None)
        if whole := data.whole:
            order = np.argsort(positions := np.concatenate([part.positions for part in parts]))
            is_all = len(positions) == whole.count
            sample = (
                whole if is_all else whole.take(np.flatnonzero(np.isin(whole.positions, positions)))
            )
        else:
            sample = Part.joined(parts, has_groups=data.has_groups)
        pooled = replace(Outcomes.joined(outcomes, order), truth=model.target.truth(sample))
        return Scorecard.of(model, sample, pooled, sample, self.coverage), choice, trial, {}

    def _choose(self, training: Dataset, held_out: Dataset) -> Choice:
        if held_out.whole and not held_out.whole.weights.any():
            raise ValueError("No held-out row has any weight.")
        choice = choose(self.specs, training, self.announce, intervals=self.coverage is not None)
        if self.coverage is not None and choice.model.is_pending:
            self.announce("Calibrating intervals")
        return choice


def _card(model: Model, data: Dataset, known: Part | None, coverage: float | None) -> Scorecard:
    """The constant is the best for the `known` rows, or else for those that are scored."""
    sample, outcomes = observe(model, data, measurable(model, coverage))
    model.target.truth(sample)  # names any doubts about the targets
    return Scorecard.of(model, sample, outcomes, known or sample, coverage)


def _specs_of(learners: Mapping[str, Learner]) -> dict[str, Spec]:
    if not learners or not all(isinstance(one, Learner) for one in learners.values()):
        raise TypeError("evaluate takes a Regressor or a Classifier, or a dict of them.")
    if "constant" in learners:
        raise ValueError("'constant' names the baseline. Give the model another name.")
    specs = {name: one.to_spec() for name, one in learners.items()}
    if any(spec.has_own_splits and not hasattr(spec.cv, "split") for spec in specs.values()):
        raise ValueError("A list of splits cannot apply to a part of the rows. Use a splitter.")
    if len({repr(spec.cv) for spec in specs.values()}) > 1:
        raise ValueError("The models to choose among must share their cv, which compares them.")
    return specs


def _test_set(
    test: Any, X: Any, y: Any, extras: dict[str, Any], options: dict[str, Any]
) -> Dataset:
    if not (isinstance(test, tuple | list) and len(test) == 2):
        raise ValueError("test must be a pair (X, y).")
    named: dict[str, Any] = {role: at for role, at in extras.items() if isinstance(at, str)}
    for role in ("exposure", "offset"):
        if extras[role] is not None and role not in named:
            raise ValueError(f"With a test set, the {role} must be the name of a column in both.")
    given = {"X": test[0], "y": test[1]}
    if is_lazy(X) and not is_lazy(test[0]) and is_name(y) and is_name(test[1]):
        given = with_columns_taken(given)
    return Dataset.of(**given, **options, **named)


def _mention_shared_groups(data: Dataset, test: Dataset) -> None:
    if shared := len(np.intersect1d(data.first_groups(), test.first_groups())):
        warn(
            f"The test rows share {counted(shared, 'group')} with the training rows, so the "
            "scores are not those of new groups."
        )
