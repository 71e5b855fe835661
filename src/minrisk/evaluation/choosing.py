"""Chooses among models by validation within the rows that they are fitted on."""

import sys
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from minrisk.data import Dataset, Part
from minrisk.data.splits import set_aside
from minrisk.encoding.surprises import withheld
from minrisk.errors import DivergenceError, counted
from minrisk.evaluation.observing import mean_loss, observe
from minrisk.fitting import fit
from minrisk.fitting.calibration import with_intervals
from minrisk.fitting.calibration.cross_validation import CrossValidation, Unseen
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import FEWEST_ROWS, FOLDS, LaterRows
from minrisk.model import Model, Spec
from minrisk.targets import Outcomes, Quantities
from minrisk.threads import Team
from minrisk.warning import silenced, warn

# Hears what is about to be done.
Announcer = Callable[[str], None]
# Of streamed rows, so many choose among models, and the first of those calibrate intervals.
VALIDATING_SHARE, MOST_VALIDATING, MOST_CALIBRATING = 0.15, 50_000, 5000


def announcer(verbose: bool | Announcer) -> Announcer:
    if callable(verbose):
        return verbose
    return lambda stage: print(stage, file=sys.stderr) if verbose else None


@dataclass(frozen=True)
class Choice:
    """`losses` are on rows that were left out, and empty if there was nothing to choose."""

    fitted: dict[str, Model]
    losses: dict[str, float]
    best: str
    # Whether the models lack some streamed rows, and those of them that set the intervals.
    is_partial: bool = False
    unseen: Unseen | None = None

    @property
    def model(self) -> Model:
        return self.fitted[self.best]

    def refit(self, data: Dataset) -> Model:
        model = _fit(self.model.spec, data)
        return with_intervals(model, self.unseen) if self.unseen else model


def choose(
    candidates: Mapping[str, Spec], data: Dataset, announce: Announcer, *, intervals: bool = True
) -> Choice:
    """The first candidate wins a tie, and is taken if the rows are too few to tell.

    Streamed rows get `intervals` only on request, since that keeps some rows from the fits.
    """
    if data.whole:
        return _by_folds(candidates, Dataset.in_memory(data.whole.in_order()), announce)
    first = next(iter(candidates.values()))
    intervals = intervals and first.task == "regression" and bool(first.intervals)
    return _by_one_split(candidates, data, announce, intervals)


def _by_folds(candidates: Mapping[str, Spec], data: Dataset, announce: Announcer) -> Choice:
    fitted, losses = _fit_each(candidates, data, counted(data.count(), "row"), announce), {}
    scored: dict[str, Unseen] = {}
    for name, model in fitted.items() if len(fitted) > 1 and data.count() >= FEWEST_ROWS else ():
        announce(f"Validating {name}")
        folds = CrossValidation.of(model, Task.under(model.target, data, Team()), fit)
        try:
            unseen = replace(folds, folds=FOLDS).run()
        except DivergenceError:
            losses[name] = np.inf
            continue
        part, target = unseen.part, model.target
        scores = target.shifted(unseen.scores, part.offset)
        outcomes = target.outcomes(scores, target.truth(part, quiet=True), part.exposure)
        losses[name] = _loss_among(fitted, model, outcomes, part)
        if model.is_pending and folds.folds == FOLDS:
            scored[name] = unseen
    best = _best(fitted, losses)
    if best in scored:
        fitted[best] = with_intervals(fitted[best], scored[best])
    return Choice(fitted, losses, best)


def _by_one_split(
    candidates: Mapping[str, Spec], data: Dataset, announce: Announcer, intervals: bool
) -> Choice:
    """A fit to streamed rows is dear, so each is made once, without the rows to judge by."""
    count, is_partial = max(data.count(), 1), intervals or len(candidates) > 1
    share = min(VALIDATING_SHARE, MOST_VALIDATING / count) * is_partial
    validation, learning = set_aside(data, share, fewest_groups=1 + intervals)
    aside = validation.count() if share and data.has_groups else share * count
    specs = {k: replace(v, intervals=v.intervals and "auto") for k, v in candidates.items()}
    fitted = _fit_each(specs, learning, f"about {round(count - aside):,} rows", announce)
    losses = {}
    for name, model in fitted.items() if len(fitted) > 1 else ():
        announce(f"Validating {name}")
        with withheld():
            sample, outcomes = observe(model, validation, None, MOST_VALIDATING)
        losses[name] = _loss_among(fitted, model, outcomes, sample)
    best, unseen = _best(fitted, losses), None
    if intervals:
        announce("Calibrating intervals")
        if (part := validation.thinned(MOST_CALIBRATING / aside).fetched()) and part.count > 1:
            with silenced():
                unseen = Unseen(part, fitted[best].scores(part.X))
            fitted[best] = with_intervals(fitted[best], unseen)
    return Choice(fitted, losses, best, is_partial, unseen)


def _fit(spec: Spec, data: Dataset) -> Model:
    """If the rows have a time, the model is validated on later rows only."""
    if data.whole and data.whole.time is not None:
        data = Dataset.in_memory(ordered := data.whole.in_order())
        if ordered.time is not None and (spec.cv is None or isinstance(spec.cv, LaterRows)):
            spec = replace(spec, cv=LaterRows.by(ordered.time))
    spec = replace(spec, random_state=deepcopy(spec.random_state))
    if spec.own_fit and data.whole:
        return replace(spec.own_fit(spec, data.whole), spec=spec, roles=data.whole.roles)
    return fit(spec, data)


def _fit_each(
    candidates: Mapping[str, Spec], data: Dataset, rows: str, announce: Announcer
) -> dict[str, Model]:
    """One that diverges is left out, unless all do."""
    fitted: dict[str, Model] = {}
    for name, spec in candidates.items():
        announce(f"Fitting {name} on {rows}")
        try:
            fitted[name] = _fit(spec, data)
        except DivergenceError as error:
            if not fitted and name == list(candidates)[-1]:
                raise
            warn(f"The {name} model is left out. {error}")
    if _differ(fitted):
        if not all(map(_goes_by_squared_error, fitted.values())):
            raise ValueError("The models to choose among must share their loss and class weights.")
        warn("The models have different losses, so the one with the least squared error is chosen.")
    return fitted


def _best(fitted: Mapping[str, Model], losses: Mapping[str, float]) -> str:
    return min(fitted, key=lambda name: np.nan_to_num(losses.get(name, 0.0), nan=np.inf))


def _differ(models: Mapping[str, Model]) -> bool:
    return len({model.target.yardstick for model in models.values()}) > 1


def _goes_by_squared_error(model: Model) -> bool:
    return not model.target.has_labels and (model.loss.quadratic or not model.loss.is_built_in)


def _loss_among(rivals: Mapping[str, Model], model: Model, outcomes: Outcomes, part: Part) -> float:
    if _differ(rivals):
        outcomes = Quantities.by_squared_error(outcomes)
    return mean_loss(model, outcomes, part)
