"""A hyperparameter search within a budget. Importing this imports Numba.

It tries a portfolio of configurations, scales up a leader that was still improving, and then
mutates the best ones, as an evolutionary search does. Each trial trains one network per fold and
keeps them all, which is bagging (Breiman, 1996) with folds in place of bootstrap samples. Cost is
counted and not timed, so that a seed fixes the result.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from minrisk.fitting.default_network.columns import SharedColumns
from minrisk.fitting.default_network.config import MAX_COST, MIN_EPOCHS, ONE_HOT, PORTFOLIOS, Config
from minrisk.fitting.default_network.preprocessing import Whitening, fit_expansion
from minrisk.fitting.default_network.target_encoding import TargetEncoder
from minrisk.hypotheses import Parameters, TableNetwork
from minrisk.problem import Controls, Problem, Solution, Split
from minrisk.regularizers import Penalty
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array, beside
from minrisk.runtime.errors import DivergenceError
from minrisk.solvers.descent.batches import TrainingData
from minrisk.solvers.descent.loaders import Loader
from minrisk.solvers.descent.optimiser import Optimiser
from minrisk.solvers.descent.training import Checkpoint, TrainingRun
from minrisk.solvers.descent.validation import Calibration, ValidationSet

# Python's overhead for a member and for an epoch, and the cost of a target statistic for one row.
MEMBER_COST, EPOCH_COST, STATISTIC_COST = 1.7e8, 3e6, 600
# The default budget is the geometric mean of this and the cost of the first trial. So a small
# table, on which a search is cheap and gains the most, has many trials, and a large one has few.
REFERENCE_COST = 3e11
# But the budget covers this many such trials, most of which stop early, up to MAX_COST.
MIN_TRIALS = 2.0
# From this many rows on, two folds hold out enough, and their networks need no refit on all rows.
MANY_ROWS, SMALL_DATA_FOLDS, LARGE_DATA_FOLDS = 12_000, 4, 2
# On so few rows, validation can hardly tell trials apart, and the budget is that of only so many.

MIN_SEARCH_ROWS, FEW_TRIALS = 400, 6
# From this effort on, a trial on few rows has twice the folds, and so holds out every row.
HIGH_EFFORT = 3
# The share of the budget for trials. The rest refits networks on all rows. On many rows and below
# a high effort, another trial gains more than refits do.
TRIAL_SHARE, LARGE_DATA_TRIAL_SHARE = 0.65, 0.95
# From this many rows on, a fold holds out so few of them that a refit gains less.
MEDIUM_ROWS, MEDIUM_TRIAL_SHARE = 3000, 0.8
# After this many trials, the leader is scaled up if its best epoch came after this share of all.
TRIALS_BEFORE_SCALING, LATE_SHARE = 5, 0.5
# That takes this share of the budget left, if it is between these multiples of the leader's cost.
SCALING_SHARE, MIN_SCALING, MAX_SCALING = 0.6, 1.8, 8.0
# One of this many best configurations is mutated, until this many in a row cost too much.
PARENTS, MAX_REJECTIONS = 4, 8


@dataclass(frozen=True)
class Member:
    """A network on its pipeline's ramps and target statistics, and its scores for all rows."""

    parameters: Parameters
    scores: Array


class Pipeline:
    """A configuration with its preprocessing: basis expansion, whitening and target encoding."""

    def __init__(self, config: Config, columns: SharedColumns) -> None:
        self.config, self.columns = config, columns
        subset = columns.subset_for(config)
        self.contrasts = subset.contrasts
        # No contrast is of a monotone column.
        self.directions = np.where(
            subset.used < 0, 0, columns.directions[np.maximum(subset.used, 0)]
        )
        self.used, self.rows, is_shared = subset.used, subset.rows, columns.has_shared_scale
        self.ramps = fit_expansion(self.rows.X, subset.extremes, config.bins, is_shared)
        ridge, can_mix = 0.0 if is_shared else config.whitening, self.directions == 0
        self.whitening = Whitening.fit(self.ramps, self.rows.X, ridge, can_mix)
        self.encoder = None if config.one_hot else columns.target_encoder(config.target_bins)
        self.statistics = self.encoder.width if self.encoder else 0
        self.projected = columns.text.values.shape[1] if columns.text else 0
        whitened = self.ramps.smooth if self.whitening else 0
        self.extra_inputs = whitened + self.projected + self.statistics
        self.inputs = len(self.ramps.sources) + self.extra_inputs
        self.max_members = config.max_members(self.rows, self.inputs)
        self.epoch_cost = config.epoch_cost(self.rows, self.inputs)

    def cost(self, epochs: float) -> float:
        """The cost of one member. Preparing and scoring the rows take about one more epoch."""
        statistics = self.statistics * STATISTIC_COST * self.rows.count
        return MEMBER_COST + statistics + (epochs + 1) * (self.epoch_cost + EPOCH_COST)

    def fit(
        self, splits: list[Split], epochs: int, controls: Controls, like: Checkpoint | None = None
    ) -> tuple[Solution, list[Member], Checkpoint]:
        """Train a member on each split, with early stopping. With no splits, members train on all
        rows, with the length and calibration of the checkpoint that they are `like`."""
        config, rows, columns = self.config, self.rows, self.columns
        plan = config.optimiser(columns.task.target, rows, [], epochs).config(rows.count)
        # The extra inputs follow the columns, and pass through the expansion.
        passed = np.outer([-np.inf, np.inf, 0, 1], np.ones(self.extra_inputs))
        extra = rows.columns + np.arange(self.extra_inputs), *passed
        expansion = self.ramps.with_arrays(map(np.append, self.ramps.arrays, extra))
        if self.whitening:
            rows = rows.with_columns(beside(rows.X, self.whitening(rows.X)))
        if columns.text:
            rows = rows.with_columns(beside(rows.X, columns.text.values))
        directions = np.pad(self.directions, (0, self.extra_inputs))
        regularization = columns.problem.regularization
        problem = replace(
            columns.problem,
            hypothesis=TableNetwork(config.hidden(rows), columns.activation, expansion),
            penalty=Penalty.none(self.inputs),
            rows=rows,
            regularization=replace(
                regularization,
                dropout=config.dropout,
                input_dropout=config.input_dropout,
                directions=tuple(directions.tolist()) if regularization.directions else (),
            ),
        )
        loader = _Loader(problem, splits, self.encoder, controls.seed)
        plan = replace(plan, stop=plan.stop if splits else None, fills_batches=True)
        run = TrainingRun(problem, plan, controls, loader)
        solution = run.train(like)
        fold = self.whitening.fold if self.whitening else lambda network: network
        members = list(map(Member, map(fold, solution.members), loader.scores))
        return replace(solution, other_members=()), members, replace(run.checkpoint, states=[])


class _Loader(Loader):
    """Gives each member target statistics of its own, and keeps the members' last `scores`."""

    def __init__(
        self, resident: Problem, splits: list[Split], encoder: TargetEncoder | None, seed: int
    ) -> None:
        super().__init__(resident, splits)
        self.encoder, self.seed, self.scores = encoder, seed, list[Array]()

    def data(self, member: int) -> TrainingData:
        if self.encoder is None:
            return super().data(member)
        rows, rng = self.resident.rows, np.random.default_rng([self.seed, member, 0, 0])
        training = self.splits[member][0] if self.splits else np.arange(rows.count)
        X = beside(rows.X, self.encoder.cross_fit(training, rng))
        return TrainingData(replace(self.resident, rows=rows.with_columns(X)))

    def mean_loss(self, optimisers: list[Optimiser], calibration: Calibration) -> float:
        rows, all_rows = self.resident.rows, np.arange(self.resident.rows.count)

        def scores(member: int) -> Array:
            return np.asarray(calibration(optimisers[member].graph.scores(all_rows)), np.float32)

        self.scores = self.map_members(scores, len(optimisers))
        mean = np.asarray(np.mean(self.scores, axis=0, dtype=np.float64))
        return float((rows.normalised_weights @ self.resident.loss.values(rows.y, mean)).sum())


@dataclass(frozen=True)
class Trial:
    """A pipeline that was trained on each fold, with its `out_of_fold` scores and their `loss`."""

    pipeline: Pipeline
    epochs: int
    solution: Solution
    members: list[Member]
    best: Checkpoint
    out_of_fold: Array
    loss: float


def trial_splits(rows: int, controls: Controls, effort: float) -> list[Split]:
    """The folds of every trial, or none if no row can be held out."""
    folds = SMALL_DATA_FOLDS * (2 if effort >= HIGH_EFFORT else 1)
    return controls.splits(LARGE_DATA_FOLDS if rows >= MANY_ROWS else folds, controls.seed)


class Search:
    def __init__(self, columns: SharedColumns, controls: Controls, effort: float) -> None:
        self.columns, self.controls, self.effort = columns, controls, effort
        self.problem, self.splits, self.trials = columns.problem, columns.splits, list[Trial]()
        self.is_large = self.problem.rows.count >= MANY_ROWS
        parts, calibrated = [rows for _, rows in self.splits], self.problem.loss.gives_probabilities
        self.held_out = ValidationSet(self.problem, parts, calibrated)
        self.is_in_nats = calibrated and columns.task.target.has_labels
        self.budget = self.spent = 0.0
        self.epochs_done = 0

    def run(self) -> None:
        proposals = self._proposals()
        first = Pipeline(next(proposals), self.columns)
        self._run_trial(first, self._set_budget(first, self._epochs(first.config)))
        if self.problem.rows.count * max(self.effort, 1) <= MIN_SEARCH_ROWS:
            self.budget = min(self.budget, FEW_TRIALS * self.spent)
        # No configuration is much cheaper than the first.
        min_cost, rejections = self.spent / 2, 0
        # No other configuration can learn what this one can, so it runs whatever the budget.
        if self.columns.has_more_levels and self.effort >= 1:
            epochs = min(self._epochs(ONE_HOT), self.trials[0].epochs)
            self._run_trial(Pipeline(ONE_HOT, self.columns), epochs)
        while self._budget_for_trials > min_cost and rejections < MAX_REJECTIONS:
            pipeline = Pipeline(config := next(proposals), self.columns)
            if is_affordable := self._can_afford(pipeline, epochs := self._epochs(config)):
                try:
                    self._run_trial(pipeline, epochs)
                except DivergenceError:
                    # The first trial has shown that the fault is this configuration's alone.
                    self.spent += len(self.splits) * pipeline.cost(epochs)
            rejections = 0 if is_affordable else rejections + 1

    def refit(self, index: int, count: int) -> list[Member]:
        """Train `count` further members of a trial on all rows, for as long as was best in it."""
        trial = self.trials[index]
        controls = self._controls(trial.pipeline, 2 * index + 1, count)
        members = trial.pipeline.fit([], trial.epochs, controls, trial.best)[1] if count else []
        self.spent += count * trial.pipeline.cost(trial.best.epochs)
        return members

    def _run_trial(self, pipeline: Pipeline, epochs: int) -> None:
        controls = self._controls(pipeline, 2 * len(self.trials), len(self.splits))
        solution, members, best = pipeline.fit(self.splits, epochs, controls)
        self.spent += len(self.splits) * pipeline.cost(solution.result.iterations)
        folds = zip(members, self.splits, strict=True)
        out_of_fold = np.vstack([member.scores[rows] for member, (_, rows) in folds])
        loss = float(np.nan_to_num(self.held_out.loss_of(out_of_fold), nan=np.inf))
        self.trials.append(Trial(pipeline, epochs, solution, members, best, out_of_fold, loss))

    def _controls(self, pipeline: Pipeline, run: int, members: int) -> Controls:
        """For one run: a seed of its own, and progress that counts the epochs of all runs."""
        earlier, name = self.epochs_done, "refit" if run % 2 else f"trial {run // 2 + 1}"

        def report(done: int, planned: int | None, objective: float) -> None:
            self.epochs_done = earlier + done
            progress.update(self, name, (self.spent + members * pipeline.cost(done)) / self.budget)
            self.controls.report(self.epochs_done, planned and earlier + planned, objective)

        seed = int(np.random.default_rng([self.controls.seed, run]).integers(2**31))
        return replace(self.controls, seed=seed, report=report, members=members)

    def _proposals(self) -> Iterator[Config]:
        """The configurations to try, each of which depends on the trials so far."""
        portfolio, scaled = iter(PORTFOLIOS["large" if self.is_large else "small"]), set[int]()
        rng = np.random.default_rng(self.controls.seed)
        while True:
            ranked = np.argsort([trial.loss for trial in self.trials], kind="stable").tolist()
            if len(ranked) >= TRIALS_BEFORE_SCALING and ranked[0] not in scaled:
                scaled.add(ranked[0])
                leader = self.trials[ranked[0]]
                cost = len(self.splits) * leader.pipeline.cost(leader.epochs)
                factor = min(SCALING_SHARE * self._budget_for_trials / cost, MAX_SCALING)
                if leader.best.epochs > LATE_SHARE * leader.epochs and factor > MIN_SCALING:
                    yield leader.pipeline.config.scaled_up(factor)
            elif config := next(portfolio, None):
                yield config
            else:
                yield self.trials[rng.choice(ranked[:PARENTS])].pipeline.config.mutated(rng)

    def _epochs(self, config: Config) -> int:
        return self.controls.max_iter or config.epochs(self.problem.rows)

    def _set_budget(self, first: Pipeline, epochs: int) -> int:
        """Returns the epochs of the first trial, which runs whatever it costs."""
        usual = first.cost(first.config.epochs(self.problem.rows))
        planned = (LARGE_DATA_FOLDS if self.is_large else SMALL_DATA_FOLDS) * usual
        default = min(max(np.sqrt(planned * REFERENCE_COST), MIN_TRIALS * planned), MAX_COST)
        # `max_iter` makes the trials shorter or longer, and not more or fewer.
        self.budget = self.effort * default * first.cost(epochs) / usual
        if self.controls.max_iter:
            return epochs
        affordable = self.budget / (len(self.splits) * first.epoch_cost)
        return int(min(max(affordable, MIN_EPOCHS * min(self.effort, 1), 2), epochs))

    @property
    def _budget_for_trials(self) -> float:
        is_scarce = self.is_large and self.effort < HIGH_EFFORT
        share = TRIAL_SHARE if self.problem.rows.count < MEDIUM_ROWS else MEDIUM_TRIAL_SHARE
        return (LARGE_DATA_TRIAL_SHARE if is_scarce else share) * self.budget - self.spent

    def _can_afford(self, pipeline: Pipeline, epochs: int) -> bool:
        """Early stopping is expected after the same share of the epochs as in the trials so far."""
        stopping = (trial for trial in self.trials if trial.pipeline.config.early_stopping)
        share = np.mean([trial.solution.result.iterations / trial.epochs for trial in stopping])
        expected = pipeline.cost(share * epochs if pipeline.config.early_stopping else epochs)
        folds = len(self.splits)
        return bool(folds <= pipeline.max_members and folds * expected <= self._budget_for_trials)
