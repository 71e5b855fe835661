"""The loop over epochs, for one model or for the members of an ensemble side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from minrisk.arrays import Array
from minrisk.hypotheses import Parameters
from minrisk.problem import Controls, Problem, Progress, Result, Solution, Split, Status
from minrisk.solvers.descent.divergence import Watch
from minrisk.solvers.descent.feed import Store
from minrisk.solvers.descent.held_out import HeldOut
from minrisk.solvers.descent.plan import Plan
from minrisk.solvers.descent.pruning import prune
from minrisk.solvers.descent.schedules import FINITE
from minrisk.solvers.descent.stepper import Stepper

Outcome = TypeVar("Outcome")
SAMPLE_ROWS = 1024


@np.errstate(all="ignore")  # Overflow is divergence, and `Watch` reports it as that.
def train(problem: Problem, plan: Plan, controls: Controls) -> Solution:
    seed = controls.progress.seed if controls.progress else controls.seed
    validates = plan.stop is not None and plan.stop.monitor == "validation"
    splits = controls.splits(controls.members, seed) if validates else []
    if validates and not splits:
        plan = replace(plan, stop=None)
    controls = replace(controls, seed=seed)
    run = Run(problem, plan, controls, splits)
    solution = run.finish()
    unseen = np.full(problem.rows.count, bool(splits))
    for training, _ in splits:
        unseen[training] = False
    if not (plan.retrains and run.best and unseen.any()):
        return solution
    again = Run(problem, replace(plan, stop=None), controls, []).finish(like=run.best)
    return replace(again, result=replace(solution.result, objective=again.result.objective))


@dataclass(frozen=True)
class _Snapshot:
    epochs: int
    inverse_temperature: float
    steps: list[int]
    vectors: list[dict[str, Array]]


class Run:
    """`problem` has the rows in memory. It is the `whole` problem, unless that is streamed."""

    def __init__(
        self,
        problem: Problem,
        plan: Plan,
        controls: Controls,
        splits: list[Split],
        whole: Problem | None = None,
    ) -> None:
        self.whole = whole or problem
        self.problem, self.plan, self.controls, self.splits = problem, plan, controls, splits
        self.store, self.earlier = (
            Store(problem),
            controls.progress.epochs if controls.progress else 0,
        )
        # For streamed rows this takes a pass, which the members' threads could not wait for.
        self.constant = self.whole.best_intercept if controls.from_best_constant else None
        self.steppers: list[Stepper] = self._each(self._stepper)
        self.held_out = None
        if splits:
            self.held_out = HeldOut(
                problem, [part for _, part in splits], calibrated=plan.calibrated
            )
        self.history: dict[str, list[float]] = {"objective": [], "training_loss": []}
        self.watched: list[float] = []
        self.best: _Snapshot | None = None

    def finish(self, like: _Snapshot | None = None) -> Solution:
        """`like` is the best of another run, whose length and calibration this one takes."""
        plan, count = self.plan, self.problem.rows.count
        sample = np.linspace(0, count - 1, min(SAMPLE_ROWS, count)).round().astype(np.int64)
        watch = Watch(self.whole, plan, self._objective(sample))
        status: Status = "completed"
        for epoch in (epochs := self._epochs()[: like.epochs - self.earlier if like else None]):
            objective = self._run_epoch(epoch)
            watch.check_epoch(epoch, objective)
            self.controls.report(epoch + 1, plan.epochs, objective)
            if plan.stop and epoch != epochs[-1] and plan.stop.is_met(self.watched):
                status = "early_stopped"
                break

        kept = self.best or self._snapshot(copied=False)
        for stepper, vectors in zip(self.steppers, kept.vectors, strict=True):
            stepper.restore(vectors)
        finite = all(np.isfinite(flat).all() for one in kept.vectors for flat in one.values())
        inverse_temperature = (like or kept).inverse_temperature
        if (
            plan.proximal
            and plan.batch_size < self.whole.rows.count
            and not self.controls.one_epoch
        ):
            self._prune()
        objective = self._whole_objective(inverse_temperature)
        # The epochs' objectives are no yardstick if they come from other weights or rows.
        settled = not (
            self.best or plan.average or self.splits or self.problem.restraints.variations
        )
        warning = watch.check_end(objective if finite else np.inf, settled=settled)
        members = [stepper.layout.unpack(stepper.shown) for stepper in self.steppers]
        for member in members if plan.calibrated else ():
            member.weights[-1] *= inverse_temperature
            member.biases[-1] *= inverse_temperature
        history = {name: np.array(values) for name, values in self.history.items()}
        states = [stepper.state() for stepper in self.steppers]
        return Solution(
            members[0],
            Result(objective, None, status, plan.name, history),
            warning=None if self.controls.one_epoch else warning,
            companions=tuple(members[1:]),
            progress=Progress(self.controls.seed, kept.epochs, kept.steps, states),
        )

    def _each(self, work: Callable[[int], Outcome]) -> list[Outcome]:
        return list(self.problem.rows.team.map(work, range(self.controls.members)))

    def _stepper(self, member: int) -> Stepper:
        problem, controls, rows = self.problem, self.controls, self.problem.rows
        if controls.start is None:
            start = self._fresh(np.random.default_rng([controls.seed, member]))
        else:
            start = (controls.start, *controls.companions)[member]
        training = self.splits[member][0] if self.splits else np.arange(rows.count)
        team = rows.team.part(controls.members)
        stepper = Stepper(problem, self.plan, self.store, start, training, team)
        if controls.progress:
            stepper.resume(controls.progress.steps[member], controls.progress.vectors[member])
        return stepper

    def _fresh(self, rng: np.random.Generator) -> Parameters:
        start = self.problem.hypothesis.start(self.store.width, self.problem.rows.outputs, rng)
        if self.plan.starts_constant:
            start.weights[-1][:] = 0
        if self.constant is not None:
            start.biases[-1][:] = np.nan_to_num(self.constant, posinf=0, neginf=0)
        return start

    def _epochs(self) -> range:
        if not self.controls.one_epoch:
            return range(self.plan.epochs)
        if self.plan.schedule in FINITE and self.earlier >= self.plan.epochs:
            raise ValueError(
                f"The {self.plan.schedule} schedule reached a rate of 0 after {self.plan.epochs} "
                "epochs, and each partial_fit is one. Give more, or schedule='inverse_sqrt'."
            )
        return range(self.earlier, self.earlier + 1)

    def _run_epoch(self, epoch: int) -> float:
        """Returns the objective on the way, as a mean over the members."""
        penalty, number = self._penalty("theta"), self.earlier + len(self.history["objective"])

        def run(member: int) -> tuple[float, Array | None]:
            stepper = self.steppers[member]
            rng = np.random.default_rng([self.controls.seed, member, number + 1])
            loss = self._advance(member, epoch, rng)
            return loss, stepper.passes.scores(self.splits[member][1]) if self.splits else None

        losses, scores = zip(*self._each(run), strict=True)
        loss = sum(losses) / len(losses)
        self.history["training_loss"].append(loss)
        self.history["objective"].append(loss + penalty)
        if self.held_out:
            self.history.setdefault("validation_loss", []).append(self.held_out.measure(scores))
            self._note(self.history["validation_loss"][-1] - self.held_out.floor)
        elif self.plan.stop:
            self._note(self._whole_objective() - self.whole.floor)
        return loss + penalty

    def _advance(self, member: int, epoch: int, rng: np.random.Generator) -> float:
        return self.steppers[member].run_epoch(epoch, rng)

    def _whole_objective(self, inverse_temperature: float = 1.0) -> float:
        return self._objective(np.arange(self.problem.rows.count), inverse_temperature)

    def _prune(self) -> None:
        for penalty in self.problem.kernel_penalties:
            if penalty.is_grouped and self.problem.allows_zero:
                layers = [stepper.layout.weights(stepper.shown)[0] for stepper in self.steppers]
                prune(layers, penalty, self._judge)

    def _judge(self) -> float:
        """The objective, with the loss on held-out rows if there are any."""
        if not self.held_out:
            return self._whole_objective()
        scores = self._each(lambda m: self.steppers[m].passes.scores(self.splits[m][1]))
        return self.held_out.measure(scores) + self._penalty("shown")

    def _note(self, watched: float) -> None:
        assert self.plan.stop is not None
        if self.plan.stop.restore and watched < min(self.watched, default=np.inf):
            self.best = self._snapshot(copied=True)
        self.watched.append(watched)

    def _snapshot(self, *, copied: bool) -> _Snapshot:
        return _Snapshot(
            self.earlier + len(self.history["objective"]),
            self.held_out.inverse_temperature if self.held_out else 1.0,
            [stepper.steps for stepper in self.steppers],
            [
                {name: flat.copy() if copied else flat for name, flat in stepper.vectors.items()}
                for stepper in self.steppers
            ],
        )

    def _objective(self, listed: Array, inverse_temperature: float = 1.0) -> float:
        """The loss of the members' mean scores on some rows, plus their mean penalty."""
        rows, members = self.problem.rows, range(len(self.steppers))
        scores = np.zeros((len(listed), rows.outputs))
        for own in rows.team.map(lambda m: self.steppers[m].passes.scores(listed), members):
            scores += own * (inverse_temperature / len(members))
        losses = self.problem.loss.values(rows.y[listed], scores)
        loss = float((rows.normalised_weights[listed] @ losses).sum()) * rows.count / len(listed)
        return loss + self._penalty("shown")

    def _penalty(self, vector: str) -> float:
        if all(penalty.is_flat for penalty in self.problem.penalties):
            return 0.0
        weights = [stepper.layout.weights(getattr(stepper, vector)) for stepper in self.steppers]
        return sum(map(self.problem.penalty_at, weights)) / len(weights)
