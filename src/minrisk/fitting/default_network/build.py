"""Builds the default network for a table, around any pieces that the user has given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from minrisk.fitting.default_network.columns import SharedColumns
from minrisk.fitting.default_network.config import Config, activation
from minrisk.fitting.default_network.preprocessing import (
    fit_expansion,
    has_shared_scale,
    sample_size,
)
from minrisk.fitting.default_network.trend import fit_trend
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import member_splits
from minrisk.hypotheses import Hypothesis, TableNetwork
from minrisk.linalg.rows import Rows
from minrisk.model import Model, Spec
from minrisk.problem import Controls, Problem, Solution
from minrisk.regularizers import LabelSmoothing, Regularizer
from minrisk.runtime.warning import warn
from minrisk.solvers import Solver
from minrisk.tables.encoding import Encoding
from minrisk.tables.encoding.categorical import warn_of_pooled_levels
from minrisk.targets import Target

# With no more rows than this, one of them may well have most of the weight.
FEW_ROWS = 50
# Fewer rows cannot tell models apart.
MIN_BLEND_ROWS = 30
# Label smoothing keeps the scores of separable classes finite.
LABEL_SMOOTHING = 0.05
# On dependent rows, the trend is cross-validated in this many folds, as a tuned strength is.
TREND_FOLDS = 5


def _is_automatic(spec: Spec) -> bool:
    """Whether the user has left the solver and the regularizer open, apart from `Monotone`."""
    given = spec.regularizers
    only_monotone = bool(given) and all(getattr(piece, "monotone_columns", ()) for piece in given)
    return spec.names("solver", "auto") and (spec.names("regularizer", "auto") or only_monotone)


def can_blend(spec: Spec, task: Task) -> bool:
    """Whether several configurations are tried. A piece of the user's would suit only some."""
    can_search = _is_automatic(spec) and not (spec.warm_start or task.data.is_streamed)
    # Target statistics and the blend's other models need a target for each row on its own.
    if not (can_search and spec.names("hypothesis", "mlp")) or task.target.loss.ties_rows:
        return False
    return bool(task.coded.counted.sum() >= MIN_BLEND_ROWS)


def label_smoothing(task: Task, share: float) -> list[Regularizer]:
    """For classes only. More smoothing than there are rows of a rare class would drown them out."""
    if not task.target.has_labels or task.target.loss.is_ordinal:
        return []
    minority = 1 - task.target.weights_of_labels(task.summary).max() / task.total_weight
    return [LabelSmoothing(min(share, float(minority) / 2))]


def can_have_trend(target: Target, given: list[Regularizer]) -> bool:
    """A trend would escape a norm, and would not follow an augmentation."""
    return all(piece.allows_trend for piece in given) and target.has_residual_loss


@dataclass(repr=False, eq=False)
class _BlendSolver(Solver):
    """Without rows to hold out, configurations cannot be compared, and the `fallback` runs."""

    name = "adam"

    task: Task
    encoding: Encoding
    effort: float
    fallback: Solver

    def solve(self, problem: Problem, controls: Controls) -> Solution:
        from minrisk.fitting.default_network.blend import blend  # imports Numba
        from minrisk.fitting.default_network.search import Search, trial_splits

        if splits := trial_splits(problem.rows.count, controls, self.effort):
            columns = SharedColumns(problem, self.task, self.encoding, splits, self.effort)
            return blend(Search(columns, controls, self.effort))
        for j in self.encoding.of_kinds("nominal"):
            warn_of_pooled_levels(self.encoding.described[j])
        return self.fallback.solve(problem, controls)


@dataclass(frozen=True)
class DefaultNetwork:
    """A solver that blends takes only the trend from the `network`, and chooses its own members."""

    network: Hypothesis
    regularizers: list[Regularizer]
    solver: Solver
    members: int
    trial_augmentations: Sequence[Regularizer] = ()

    @classmethod
    def of(
        cls,
        spec: Spec,
        task: Task,
        rows: Rows,
        encoding: Encoding,
        given: list[Regularizer],
        earlier: Model | None,
    ) -> DefaultNetwork:
        """`given` are the user's regularizers, and `earlier` is a fit to resume."""
        sample, regularizers, config = rows.sample(sample_size(rows.columns)), given, Config()
        resumed = earlier and earlier.hypothesis
        network = resumed or _network(spec, task, rows, sample, encoding, given)
        assert isinstance(network, TableNetwork)
        # Only the default optimiser calibrates the smoothing out of the probabilities again.
        if _is_automatic(spec):
            regularizers = [*given, *label_smoothing(task, LABEL_SMOOTHING)]
        weights = sample.normalised_weights
        if rows.count > FEW_ROWS and weights.max() > weights.sum() / 2:
            warn(
                "One row has more weight than all the others together, so the network will learn "
                "little from those. Check sample_weight."
            )
        inputs = len(network.sources(rows.columns))
        members, epochs = config.ensemble_size(rows, inputs, spec.effort)
        solver: Solver = config.optimiser(task.target, rows, given, spec.max_iter or epochs)
        if can_blend(spec, task) and not earlier:
            solver = _BlendSolver(task, encoding, float(spec.effort), solver)
        return cls(network, regularizers, solver, members)


def _network(
    spec: Spec, task: Task, rows: Rows, sample: Rows, encoding: Encoding, given: list[Regularizer]
) -> TableNetwork:
    trend, features, config = None, encoding.features, Config()
    monotone = encoding.find([column for piece in given for column in piece.monotone_columns])
    if can_have_trend(task.target, given):
        # Dependent rows must be held out together, or the trend would memorise them.
        related = task.data.whole and (spec.has_own_splits or not task.coded.are_exchangeable)
        splits = member_splits(spec.cv, task.coded, TREND_FOLDS, 0, task.part.X) if related else []
        trend = fit_trend(sample, features.is_real, task.target.loss, splits)
    if trend:
        # A network that may only rise could not level off a trend that does.
        is_monotone = np.isin(features.sources[trend.columns], monotone)
        trend = replace(trend, slopes=trend.slopes * ~is_monotone[:, None])
    expansion = fit_expansion(sample.X, rows.extremes(), config.bins, has_shared_scale(features))
    return TableNetwork(config.hidden(rows), activation(bool(monotone)), expansion, trend)
