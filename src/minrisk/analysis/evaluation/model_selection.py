"""Model selection: the candidate with the least loss in cross-validation on the training rows."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from minrisk.analysis.evaluation import external
from minrisk.analysis.evaluation.external import NEEDS_MEMORY, ExternalModel, ExternalSpec, Scored
from minrisk.analysis.evaluation.predictions import max_scored_rows, mean_loss, observe
from minrisk.analysis.metrics import scorer_of
from minrisk.fitting import fit
from minrisk.fitting.autocorrelation import detect_series
from minrisk.fitting.calibration import with_intervals, with_intervals_from_folds
from minrisk.fitting.calibration.cross_fitting import CrossValidation, HeldOut
from minrisk.fitting.pieces import resolve_encoder, resolve_hypothesis
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import MIN_CV_ROWS
from minrisk.losses import resolve_loss
from minrisk.losses.base import deviance
from minrisk.model import Model, Spec
from minrisk.runtime import progress
from minrisk.runtime.errors import DivergenceError, counted
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import silenced, warn
from minrisk.tables.dataset import Dataset, Partition
from minrisk.tables.dataset.splits import DEFAULT_FOLDS, split_by_keys, time_series_splits
from minrisk.tables.encoding.input_warnings import deferred_warnings
from minrisk.targets import Outcomes, Target

# Is called with a description of each stage.
Announcer = Callable[[str], None]
Candidates = Mapping[str, Spec | ExternalSpec]
# Of streamed rows, so many choose among models, and the first of those calibrate intervals.
VALIDATION_SHARE, MAX_VALIDATION_ROWS, MAX_CALIBRATION_ROWS = 0.15, 50_000, 5000


def announcer(verbose: bool | Announcer) -> Announcer:
    if callable(verbose):
        return verbose
    return lambda stage: progress.notice(stage) if verbose else None


@dataclass(frozen=True)
class Selection:
    """`losses` are on rows that were left out, and empty if there was nothing to choose."""

    fitted: dict[str, Scored]
    losses: dict[str, float]
    best: str
    # Whether the models lack some streamed rows, and those of them that set the intervals.
    is_partial: bool = False
    unseen: HeldOut | None = None

    @property
    def model(self) -> Scored:
        return self.fitted[self.best]

    def refit(self, data: Dataset) -> Scored:
        if isinstance(self.model, ExternalModel):
            return self.model.refit(data)
        model = _fit(self.model.spec, data)
        return with_intervals(model, self.unseen) if self.unseen else model


def choose(
    candidates: Candidates, data: Dataset, announce: Announcer, *, intervals: bool = True
) -> Selection:
    """The first candidate wins a tie, and is taken if the rows are too few to tell.

    Streamed rows get `intervals` only on request, since that keeps some rows from the fits.
    """
    if data.whole:
        if len(candidates) > 1:
            data = _in_order(with_series(candidates, data), next(iter(candidates.values())))
        return _by_cross_validation(candidates, data, announce)
    specs = {name: one for name, one in candidates.items() if isinstance(one, Spec)}
    if len(specs) < len(candidates):
        raise ValueError(NEEDS_MEMORY)
    first = next(iter(specs.values()))
    intervals = intervals and first.task == "regression" and bool(first.intervals)
    return _by_holdout(specs, data, announce, intervals)


def with_series(candidates: Candidates, data: Dataset) -> Dataset:
    """As a series, if the first of our models would find the rows to be one."""
    spec = next((one for one in candidates.values() if isinstance(one, Spec)), None)
    if spec is None or data.whole is None or data.whole.sampling.time or data.has_groups:
        return data
    if (options := resolve_encoder(spec, resolve_hypothesis(spec), regularized=True)) is None:
        return data
    with silenced():
        task = Task.of(spec, data, ThreadPool())
        return detect_series(task, task.learn_encoding(options, ThreadPool())[0])


def _by_cross_validation(candidates: Candidates, data: Dataset, announce: Announcer) -> Selection:
    fitted, losses = _fit_each(candidates, data, counted(data.count(), "row"), announce), {}
    scored: dict[str, HeldOut] = {}
    for name, model in fitted.items() if len(fitted) > 1 and data.count() >= MIN_CV_ROWS else ():
        announce(f"Validating {name}")
        if isinstance(model, ExternalModel):
            losses[name] = _comparable_loss(fitted, model, *_out_of_fold(model, data))
            continue
        folds = CrossValidation.of(model, Task.for_target(model.target, data, ThreadPool()), fit)
        try:
            unseen = replace(folds, folds=DEFAULT_FOLDS).run()
        except DivergenceError:
            losses[name] = np.inf
            continue
        part, target = unseen.part, model.target
        scores = target.shifted(unseen.scores, part.offset)
        outcomes = target.outcomes(scores, target.truth(part, quiet=True), part.exposure)
        losses[name] = _comparable_loss(fitted, model, replace(outcomes, folds=unseen.folds), part)
        if model.is_pending and folds.folds == DEFAULT_FOLDS:
            scored[name] = unseen
    best = _best(fitted, losses)
    if best in scored and isinstance(selected := fitted[best], Model):
        task = Task.for_target(selected.target, data, ThreadPool())
        fitted[best] = with_intervals_from_folds(selected, scored[best], task, fit)
    return Selection(fitted, losses, best)


def _by_holdout(
    candidates: Mapping[str, Spec], data: Dataset, announce: Announcer, intervals: bool
) -> Selection:
    """A fit to streamed rows is dear, so each is made once, without the rows to judge by."""
    count, is_partial = max(data.count(), 1), intervals or len(candidates) > 1
    share = min(VALIDATION_SHARE, MAX_VALIDATION_ROWS / count) * is_partial
    validation, learning = split_by_keys(data, share, min_groups=1 + intervals)
    aside = validation.count() if share and data.has_groups else share * count
    specs = {k: replace(v, intervals=v.intervals and "auto") for k, v in candidates.items()}
    fitted = _fit_each(specs, learning, f"about {round(count - aside):,} rows", announce)
    losses, max_rows = {}, min(MAX_VALIDATION_ROWS, max_scored_rows(fitted.values()))
    for name, model in fitted.items() if len(fitted) > 1 else ():
        announce(f"Validating {name}")
        with deferred_warnings():
            sample, outcomes = observe(model, validation, None, max_rows)
        losses[name] = _comparable_loss(fitted, model, outcomes, sample)
    best, unseen = _best(fitted, losses), None
    if intervals and isinstance(selected := fitted[best], Model):
        announce("Calibrating intervals")
        part = validation.subsample(MAX_CALIBRATION_ROWS / aside).collect()
        if part and part.count > 1:
            with silenced():
                unseen = HeldOut(part, selected.scores(part.X))
            fitted[best] = with_intervals(selected, unseen)
    return Selection(fitted, losses, best, is_partial, unseen)


def _out_of_fold(model: ExternalModel, data: Dataset) -> tuple[Outcomes, Partition]:
    """In the folds that our own models are validated in."""
    task = Task.for_target(target := model.target, data, ThreadPool())
    splits = CrossValidation(model.spec, task, fit, model.spec.cv, DEFAULT_FOLDS, 0.0).splits()
    numbers, outcomes = np.flatnonzero(task.coded.counted), []
    for training, held_out in splits:
        own, part = model.refit(data.take(numbers[training])), task.part.take(numbers[held_out])
        observed = own.outcomes_of(part, own.target.truth(part, quiet=True))
        outcomes.append(scorer_of(target).aligned(observed, own.target))
    rows, firsts = np.unique(np.concatenate([rows for _, rows in splits]), return_index=True)
    part = task.part.take(numbers[rows])
    return replace(Outcomes.joined(outcomes, firsts), truth=target.truth(part, quiet=True)), part


def _in_order(data: Dataset, candidate: Spec | ExternalSpec) -> Dataset:
    spec = candidate if isinstance(candidate, Spec) else candidate.spec
    return data.for_splitter(spec.cv) if spec.has_own_splits else data.for_folds()


def _fit(spec: Spec, data: Dataset) -> Model:
    spec = replace(spec, random_state=deepcopy(spec.random_state))
    if data.whole and data.whole.time is not None:
        data = _in_order(data, spec)
    if not (spec.own_fit and (part := data.whole)):
        return fit(spec, data)
    # A subclass's fit need not take a time.
    cv = time_series_splits(part.time) if part.time is not None and spec.cv is None else spec.cv
    model: Model = spec.own_fit(replace(spec, cv=cv), part)
    sampling = replace(part.sampling, rows=model.sampling.rows)
    return replace(model, spec=spec, roles=part.roles, sampling=sampling)


def _fit_each(
    candidates: Candidates, data: Dataset, rows: str, announce: Announcer
) -> dict[str, Scored]:
    """One that diverges is left out, unless all do."""
    fitted: dict[str, Scored] = {}
    for name, one in candidates.items():
        announce(f"Fitting {name} on {rows}")
        try:
            fitted[name] = _fit(one, data) if isinstance(one, Spec) else one.fit(data)
        except DivergenceError as error:
            if not fitted and name == list(candidates)[-1]:
                raise
            warn(f"The {name} model is left out. {error}")
    fitted = external.with_one_criterion(fitted)
    ours = [one for one in fitted.values() if isinstance(one, Model)]
    if _criteria_differ(ours) and not all(map(_is_comparable_by_squared_error, ours)):
        raise ValueError("The models to choose among must share their loss and class weights.")
    if _criteria_differ(fitted.values()):
        has_labels = next(iter(fitted.values())).target.has_labels
        measure = "fewest errors" if has_labels else "least squared error"
        warn(f"The models have different losses, so the one with the {measure} is chosen.")
    return fitted


def _best(fitted: Mapping[str, Scored], losses: Mapping[str, float]) -> str:
    return min(fitted, key=lambda name: np.nan_to_num(losses.get(name, 0.0), nan=np.inf))


def _criteria_differ(models: Iterable[Scored]) -> bool:
    return len({scorer_of(_as_stated(model)).criterion for model in models}) > 1


def _as_stated(model: Scored) -> Target:
    """Its target, without what the fit estimated of the loss."""
    is_estimated = isinstance(model, Model) and model.estimates_its_loss
    loss = resolve_loss(model.spec.loss, model.spec.task) if is_estimated else model.target.loss
    return replace(model.target, loss=loss)


def _is_comparable_by_squared_error(model: Model) -> bool:
    return not model.target.has_labels and (model.loss.quadratic or not model.loss.is_built_in)


def _comparable_loss(
    rivals: Mapping[str, Scored], model: Scored, outcomes: Outcomes, part: Partition
) -> float:
    first = next((one for one in rivals.values() if isinstance(one, Model)), model).target
    if (criteria_differ := _criteria_differ(rivals.values())) and first.has_labels:
        outcomes = external.by_errors(outcomes)
    elif criteria_differ:
        squares = np.square(outcomes.truth - outcomes.predicted).sum(axis=1)
        outcomes = replace(outcomes, losses=squares / 2)
    elif scorer_of(first).criterion != scorer_of(model.target).criterion:
        # Deviances compare only at one dispersion.
        scores = first.loss.link.function(np.maximum(outcomes.predicted, 1e-300))
        outcomes = replace(outcomes, losses=deviance(first.loss, outcomes.truth, scores) / 2)
    return mean_loss(model, outcomes, part)
