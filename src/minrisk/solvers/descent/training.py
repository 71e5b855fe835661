"""The training loop, for one model or for the members of an ensemble in parallel."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap, zip_longest

import numpy as np

from minrisk.hypotheses import Parameters
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.problem import Controls, Problem, Progress, Result, Solution, Status
from minrisk.runtime.arrays import Array
from minrisk.solvers.descent import running_statistics
from minrisk.solvers.descent.compiled_graph import break_ties
from minrisk.solvers.descent.config import TrainingConfig
from minrisk.solvers.descent.divergence import DivergenceMonitor
from minrisk.solvers.descent.loaders import SAMPLE_IMAGES, SAMPLE_ROWS, Loader, StreamLoader
from minrisk.solvers.descent.optimiser import Optimiser, State
from minrisk.solvers.descent.pruning import prune
from minrisk.solvers.descent.risk_set_loader import RiskSetLoader
from minrisk.solvers.descent.running_statistics import sample_size
from minrisk.solvers.descent.schedules import has_an_end
from minrisk.solvers.descent.validation import UNCALIBRATED, Calibration, ValidationSet


@np.errstate(all="ignore")  # Overflow is divergence, and is reported as that.
def train(problem: Problem, config: TrainingConfig, controls: Controls) -> Solution:
    controls = replace(controls, seed=(controls.warm_start.progress or controls).seed)
    in_memory = RiskSetLoader if problem.loss.ties_rows else Loader
    if isinstance(problem.rows, StreamedRows):
        loader: Loader = StreamLoader(problem, problem.rows, config, controls.members)
    else:
        splits = controls.splits(controls.members, controls.seed) if config.validates else []
        loader = in_memory(problem, splits)
    without_stopping = replace(config, stop=None)
    config = without_stopping if config.validates and not loader.splits else config
    run = TrainingRun(problem, config, controls, loader)
    solution = run.train()
    is_never_trained = np.full(loader.resident.rows.count, bool(loader.splits))
    for training, _ in loader.splits:
        is_never_trained[training] = False
    if not (config.refits and run.best and is_never_trained.any()):
        return solution
    refit = TrainingRun(problem, without_stopping, controls, in_memory(problem, []))
    refitted = refit.train(like=run.best)
    return replace(refitted, result=replace(solution.result, objective=refitted.result.objective))


def _empty_columns(problem: Problem) -> Array:
    """The columns of sparse rows that hold no value.

    Training never sees their weights, so a random start would stay as noise in later predictions.
    """
    hypothesis, rows = problem.hypothesis, problem.rows
    has_weights = hypothesis.has_output_layer and hypothesis.has_column_weights
    if hypothesis.expansion or not (has_weights and rows.design.is_sparse and rows.X.data.any()):
        return np.empty(0, np.int64)
    return np.flatnonzero(np.bincount(rows.X.nonzero()[1], minlength=rows.columns) == 0)


@dataclass(frozen=True)
class Checkpoint:
    epochs: int
    calibration: Calibration
    states: list[State]


class TrainingRun:
    def __init__(
        self, problem: Problem, config: TrainingConfig, controls: Controls, loader: Loader
    ) -> None:
        self.problem, self.config, self.controls, self.loader = problem, config, controls, loader
        self.count, self.splits = loader.resident.rows.count, loader.splits
        # The epochs of earlier fits, and of those and this one together.
        self.prior_epochs = self.epochs = (
            controls.warm_start.progress.epochs if controls.warm_start.progress else 0
        )
        # For streamed rows this takes a pass, which the members' threads could not wait for.
        self.constant = problem.best_intercept if controls.from_best_constant else None
        if self.constant is not None and controls.one_epoch:
            # Later batches may well have what this one lacks.
            self.constant = np.where(problem.unbounded_outputs, 0.0, self.constant)
        is_cold = controls.warm_start.first is None
        self.empty_columns = _empty_columns(problem) if is_cold else np.empty(0, np.int64)
        self.optimisers: list[Optimiser] = loader.map_members(self._optimiser, controls.members)
        parts = [held_out for _, held_out in self.splits]
        self.held_out = ValidationSet(loader.resident, parts, config.calibrated) if parts else None
        self.history = defaultdict[str, list[float]](list)
        self.monitored_losses: list[float] = []
        self.best: Checkpoint | None = None
        self.calibration = UNCALIBRATED

    def train(self, like: Checkpoint | None = None) -> Solution:
        """Train. `like` is another run's best checkpoint, whose epochs and calibration to take."""
        config, optimisers, stop = self.config, self.optimisers, self.config.stop
        size = SAMPLE_IMAGES if self.problem.hypothesis.image_shape else SAMPLE_ROWS
        sample = np.linspace(0, self.count - 1, min(size, self.count)).round().astype(int)
        for penalty in self.problem.graph_penalties:
            penalty.check_at(optimisers[0].layout.weights(optimisers[0].theta))
        is_cold = self.controls.warm_start.first is None
        is_flat = is_cold and not self.problem.loss.is_built_in and self._has_no_slope(sample)
        initial_loss = self.loader.loss_at(sample, optimisers, UNCALIBRATED)
        monitor = DivergenceMonitor(
            self.problem, config, initial_loss + self._penalty(), self._history
        )
        status: Status = "completed"
        start = optimisers[0].theta.copy()
        epochs = self._epochs()[: like.epochs - self.prior_epochs if like else None]
        for epoch in epochs:
            objective = self._run_epoch(epoch)
            monitor.check_epoch(epoch, objective)
            self.controls.report(epoch + 1, config.epochs, objective)
            is_done = stop and epoch != epochs[-1] and stop.should_stop(self.monitored_losses)
            if is_done or optimisers[0].is_stopped:
                status = "early_stopped"
                break

        checkpoint, is_stopped = self.checkpoint, optimisers[0].is_stopped
        for optimiser, state in zip(optimisers, checkpoint.states, strict=False):
            optimiser.restore(state)
        finite = all(np.isfinite(flat).all() for one in optimisers for flat in one.vectors.values())
        calibration = (like or checkpoint).calibration
        is_stochastic = config.batch_size < self.problem.rows.count
        is_noisy = is_stochastic or not config.has_step_sizes
        if config.proximal and is_noisy and not (self.controls.one_epoch or is_stopped):
            self._prune()
        self._finish_statistics()
        objective = self._objective(calibration)
        is_augmented = self.problem.regularization.augmentations
        # The epochs' objectives cannot be compared with this if their weights or rows differ.
        comparable = not (self.best or config.average or self.splits or is_augmented)
        warning = monitor.check_end(objective if finite else np.inf, comparable=comparable)
        moved = optimisers[0].theta - start
        optimisers[0].layout.statistics_of(moved)[:] = 0
        warning = warning or monitor.check_distance(moved)
        if is_cold:
            layers = optimisers[0].layout.weights(moved) or [moved]
            has_gradient = partial(self._has_gradient, sample)
            warning = monitor.check_movement(layers, is_flat, has_gradient) or warning
        members = [optimiser.layout.unpack(optimiser.averaged) for optimiser in optimisers]
        members = list(map(calibration.folded, members)) if config.calibrated else members
        steps, vectors = [one.steps for one in optimisers], [one.to_save() for one in optimisers]
        return Solution(
            members[0],
            Result(objective, None, status, config.name, self._history()),
            warning=None if self.controls.one_epoch or is_stopped else warning,
            other_members=tuple(members[1:]),
            progress=Progress(self.controls.seed, checkpoint.epochs, steps, vectors),
        )

    @property
    def checkpoint(self) -> Checkpoint:
        """The best checkpoint, or else the present one, which has no states to restore."""
        return self.best or Checkpoint(self.epochs, self.calibration, [])

    def _has_no_slope(self, sample: Array) -> bool:
        """Whether the targets vary, and yet the loss is flat: on a sample, and then on all rows."""
        graph, y = self.optimisers[0].graph, self.loader.resident.rows.y

        def is_flat(indices: Array) -> bool:
            scores = break_ties(y[indices], graph.scores(indices))
            return not self.problem.loss.slopes(y[indices], scores)[1].any()

        return bool(np.ptp(y, axis=0).any()) and is_flat(sample) and is_flat(np.arange(self.count))

    def _has_gradient(self, sample: Array) -> bool:
        """Whether the loss on these rows has a gradient by any weight."""
        optimiser = self.optimisers[0]
        # The pass changes any running statistics.
        theta, gradient = optimiser.theta.copy(), optimiser.graph.gradient
        optimiser.graph.backward(sample, 0)
        optimiser.theta[:] = theta
        return any(map(np.any, optimiser.layout.weights(gradient) or [gradient]))

    def _history(self) -> dict[str, Array]:
        return {name: np.array(values) for name, values in self.history.items()}

    def _optimiser(self, member: int) -> Optimiser:
        data = self.loader.data(member)
        start = self._initial_parameters(member, data.width)
        if self.config.batch_size == 1 < self.problem.rows.count:
            running_statistics.require_batches(self.problem.hypothesis, start, data.width)
        training = self.splits[member][0] if self.splits else np.arange(self.count)
        pool = self.loader.resident.rows.pool.share(self.controls.members)
        optimiser = Optimiser(self.config, data, start, training, pool)
        optimiser.callback = None if member else self.config.callback
        if progress := self.controls.warm_start.progress:
            optimiser.resume(State(progress.steps[member], progress.vectors[member]))
        return optimiser

    def _initial_parameters(self, member: int, inputs: int) -> Parameters:
        if self.controls.warm_start.first is not None:
            return self.controls.warm_start.members[member]
        rng = np.random.default_rng([self.controls.seed, member])
        start = self.problem.hypothesis.initialize(inputs, self.problem.rows.outputs, rng)
        if len(self.empty_columns):
            start.input_weights[self.empty_columns] = 0
        if self.config.zero_last_layer:
            start.output_weights[:] = 0
        if self.constant is not None:
            start.output_biases[:] = np.nan_to_num(self.constant, posinf=0, neginf=0)
        return start

    def _epochs(self) -> range:
        schedule, epochs = self.config.schedule, self.config.epochs
        if not self.controls.one_epoch:
            return range(epochs)
        if has_an_end(schedule) and self.prior_epochs >= epochs:
            end = (
                "schedule ended"
                if callable(schedule)
                else f"{schedule} schedule reached a rate of 0"
            )
            raise ValueError(
                f"The {end} after {epochs} "
                "epochs, and each partial_fit is one. Give more, or schedule='inverse_sqrt'."
            )
        return range(self.prior_epochs, self.prior_epochs + 1)

    def _run_epoch(self, epoch: int) -> float:
        """Returns the running objective, as a mean over the members."""
        penalty = self._penalty([optimiser.theta for optimiser in self.optimisers])
        self.epochs += 1

        def run(member: int) -> tuple[float, Array | None]:
            rng = np.random.default_rng([self.controls.seed, member, self.epochs])
            self.optimisers[member].epochs = self.epochs
            loss = self.loader.run_epoch(self.optimisers[member], member, epoch, rng)
            if self.splits or self.config.stop:
                self.optimisers[member].recompute_statistics(
                    sample_size(self.problem, 1, is_final=False)
                )
            return loss, self._held_out_scores(member) if self.splits else None

        losses, scores = zip(*self.loader.map_members(run, len(self.optimisers)), strict=True)
        loss = sum(losses) / len(losses)
        self.history["objective"].append(loss + penalty)
        self.history["training_loss"].append(loss)
        if self.held_out:
            validation = self.held_out.calibrated_loss(scores)
            self.history["validation_loss"].append(validation)
            self.calibration = self.held_out.calibration(scores)
            self._monitor(validation - self.held_out.floor)
        elif self.config.stop:
            self._monitor(self._objective() - self.problem.floor)
        return loss + penalty

    def _monitor(self, loss: float) -> None:
        """Record the loss that early stopping monitors, and keep the best checkpoint."""
        is_best = loss < min(self.monitored_losses, default=np.inf)
        if is_best and self.config.stop and self.config.stop.restore:
            states = list(
                starmap(Optimiser.state, zip_longest(self.optimisers, self.checkpoint.states))
            )
            self.best = Checkpoint(self.epochs, self.calibration, states)
        self.monitored_losses.append(loss)

    def _finish_statistics(self) -> None:
        rows, share = self.problem.rows, 1.0
        if self.controls.one_epoch and self.prior_epochs:
            share = min(1.0, rows.count / running_statistics.ENOUGH_ROWS)
        size = sample_size(self.problem, self.epochs - self.prior_epochs, is_final=True)
        for optimiser in self.optimisers:
            optimiser.recompute_statistics(size, share)

    def _prune(self) -> None:
        def objective() -> float:
            """With the loss on held-out rows, if there are any."""
            if not self.held_out:
                return self._objective()
            scores = self.loader.map_members(self._held_out_scores, len(self.optimisers))
            return self.held_out.calibrated_loss(scores) + self._penalty()

        for penalty in self.problem.kernel_penalties:
            if penalty.is_grouped and self.problem.allows_zero:
                layers = [one.layout.weights(one.averaged)[0] for one in self.optimisers]
                prune(layers, penalty, objective)

    def _held_out_scores(self, member: int) -> Array:
        return self.optimisers[member].graph.scores(self.splits[member][1])

    def _objective(self, calibration: Calibration = UNCALIBRATED) -> float:
        return self.loader.mean_loss(self.optimisers, calibration) + self._penalty()

    def _penalty(self, thetas: list[Array] | None = None) -> float:
        """The members' mean, by default at their averaged parameters."""
        if all(penalty.is_flat for penalty in self.problem.penalties):
            return 0.0
        thetas = thetas or [optimiser.averaged for optimiser in self.optimisers]
        weights = map(self.optimisers[0].layout.weights, thetas)
        return sum(map(self.problem.penalty_at, weights)) / len(thetas)
