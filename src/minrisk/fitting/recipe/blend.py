"""Tries variants while its work lasts, and gives each members by what it adds on held-out rows.

Work is counted and not timed, so a result repeats on any machine.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from minrisk.arrays import Array
from minrisk.encoding import Encoding
from minrisk.fitting.recipe import weighing
from minrisk.fitting.recipe.candidate import Candidate, Member, Trial
from minrisk.fitting.recipe.columns import Columns
from minrisk.fitting.recipe.joining import joined, placed
from minrisk.fitting.recipe.portfolio import portfolio
from minrisk.fitting.recipe.variants import MAX_WEIGHTS, MIN_EPOCHS, WORK
from minrisk.fitting.task import Task
from minrisk.hypotheses import TableNetwork
from minrisk.problem import Controls, Problem, Progress, Solution
from minrisk.solvers.descent.held_out import HeldOut

# The default work is the geometric mean of this and that of all epochs of the first trial. So a
# small table, on which work is cheap and buys the most, has many trials, and a large one has few.
AMPLE_WORK = 1.5e11
# But it is enough for this many such trials, most of which stop early, unless that exceeds WORK.
LEAST_TRIALS = 1.6
# From this many rows on, two members hold out enough, and lack so few that they need no replacing.
MANY_ROWS = 12_000
# The members of a trial, and the share of the work that trials may take: for few rows, for many.
MEMBERS, TRIAL_SHARES = (4, 2), (0.7, 0.95)
# From this effort on, a trial on few rows has twice the members, and so holds out every row.
THOROUGH = 3
# The members that the default keeps, since each costs memory and time to predict.
FEWEST_MEMBERS, MAX_MEMBERS = 2, 24


@dataclass(frozen=True)
class _Entry:
    candidate: Candidate
    epochs: int
    trial: Trial
    # That of one member on all rows, up to the best epoch.
    member_work: float


class Blend:
    """`problem` has the targets that the networks are to learn."""

    def __init__(
        self, problem: Problem, controls: Controls, task: Task, encoding: Encoding, effort: float
    ) -> None:
        self.problem, self.controls, self.effort = problem, controls, effort
        self.many_rows = problem.rows.count >= MANY_ROWS
        members = MEMBERS[self.many_rows] * (1 + (effort >= THOROUGH and not self.many_rows))
        self.splits = controls.splits(members, controls.seed)
        self.columns = Columns(problem, task, encoding, self.splits)
        self.target, self.entries = task.target, list[_Entry]()
        self.budget = self.spent = 0.0
        self.epochs_done = 0

    def solve(self) -> Solution:
        self._try_variants()
        parts, calibrated = [rows for _, rows in self.splits], self.target.loss.gives_probabilities
        held_out = HeldOut(self.problem, parts, calibrated)
        scores = [entry.trial.held_out for entry in self.entries]
        is_in_nats = calibrated and self.target.is_signs
        seats, fresh = self._seats(weighing.shares(held_out, scores, is_in_nats=is_in_nats))
        held_out.measure([np.average(scores, axis=0, weights=seats)])
        ranked = np.argsort(-seats, kind="stable").tolist()
        # Each variant goes on with the next fold, so that all rows are left out equally often.
        lasts = np.cumsum(seats - fresh)
        kept = {k: self._members(k, int(seats[k]), int(fresh[k]), int(lasts[k])) for k in ranked}
        return self._joined(
            {k: own for k, own in kept.items() if own}, held_out.inverse_temperature
        )

    def _try_variants(self) -> None:
        rows, members, stated = self.columns.rows, len(self.splits), self.controls.max_iter
        cheapest = 0.0
        for number, variant in enumerate(portfolio(many_rows=self.many_rows)):
            if self.entries and self._left_for_trials < cheapest:
                break
            candidate, epochs = Candidate(variant, self.columns), stated or variant.epochs(rows)
            if not self.entries:
                epochs = self._set_budget(candidate, epochs)
            elif not self._affords(candidate, epochs):
                continue
            trial = candidate.try_out(self.splits, epochs, self._controls(2 * number))
            self.spent += (work := members * candidate.work(trial.solution.result.iterations))
            self.entries.append(_Entry(candidate, epochs, trial, candidate.work(trial.best.epochs)))
            cheapest = min(cheapest or work, work) / (1 + (not number))

    def _set_budget(self, first: Candidate, epochs: int) -> int:
        """Returns the epochs of the first trial, which runs whatever it costs."""
        usual = first.work(first.variant.epochs(self.columns.rows))
        planned = MEMBERS[self.many_rows] * usual
        default = min(max(np.sqrt(planned * AMPLE_WORK), LEAST_TRIALS * planned), WORK)
        # A stated length makes the trials shorter or longer, and not more or fewer.
        self.budget = self.effort * default * first.work(epochs) / usual
        if self.controls.max_iter:
            return epochs
        affordable = self.budget / (len(self.splits) * first.epoch_work)
        return int(min(max(affordable, MIN_EPOCHS * min(self.effort, 1), 2), epochs))

    @property
    def _left_for_trials(self) -> float:
        return TRIAL_SHARES[self.many_rows] * self.budget - self.spent

    def _affords(self, candidate: Candidate, epochs: int) -> bool:
        """If it stops, that is expected after the same share of its epochs as for the others."""
        stopping = (entry for entry in self.entries if entry.candidate.variant.stops)
        share = np.mean([one.trial.solution.result.iterations / one.epochs for one in stopping])
        expected = candidate.work(share * epochs if candidate.variant.stops else epochs)
        has_room = len(self.splits) * candidate.weights <= MAX_WEIGHTS
        return bool(has_room and len(self.splits) * expected <= self._left_for_trials)

    def _seats(self, shares: Array) -> tuple[Array, Array]:
        """How many members each variant has, and how many of those are trained on all rows.

        Such members are the better ones, so they take all the work that is left.
        """
        costs = np.array([entry.member_work for entry in self.entries])
        weights = max(entry.candidate.weights for entry in self.entries)
        most = int(min(MAX_MEMBERS * max(self.effort, 1) ** 0.5, MAX_WEIGHTS / weights))
        choices = [
            weighing.seats(shares, total) for total in range(max(most, FEWEST_MEMBERS), 0, -1)
        ]
        left = self.budget - self.spent
        fresh = next((seats for seats in choices if costs @ seats <= left), 0 * choices[0])
        if not self._at_hand and fresh.sum() < FEWEST_MEMBERS:
            fresh = weighing.seats(shares, FEWEST_MEMBERS)
        return next(seats for seats in choices if (seats <= fresh + self._at_hand).all()), fresh

    @property
    def _at_hand(self) -> int:
        """The members of a trial are of no use if all of them lack some rows."""
        learnt = np.unique(np.concatenate([training for training, _ in self.splits]))
        return len(self.splits) * (len(learnt) == self.problem.rows.count)

    def _members(self, number: int, count: int, fresh: int, last: int) -> list[Member]:
        entry, controls = self.entries[number], self._controls(2 * number + 1)
        controls = replace(controls, members=fresh)
        members = entry.candidate.repeat(entry.trial, entry.epochs, controls) if fresh else []
        folds = np.arange(last - count + fresh, last) % len(self.splits)
        return members + [entry.trial.members[fold] for fold in folds]

    def _controls(self, number: int) -> Controls:
        """With a seed of its own, and with the epochs of all runs counted together."""

        earlier = self.epochs_done

        def report(done: int, planned: int | None, objective: float) -> None:
            self.epochs_done = earlier + done
            self.controls.report(self.epochs_done, planned and earlier + planned, objective)

        seed = int(np.random.default_rng([self.controls.seed, number]).integers(2**31))
        return replace(self.controls, seed=seed, report=report)

    def _joined(self, kept: dict[int, list[Member]], factor: float) -> Solution:
        """The first of the `kept` has the most members, and gives the result its history."""
        entries, rows = [self.entries[k] for k in kept], self.problem.rows
        used = self.columns.used
        ramps = (entry.candidate.ramps for entry in entries)
        ramps = (replace(one, sources=used[one.sources]) for one in ramps)
        cells = (entry.candidate.cells for entry in entries)
        expansion, places = joined(list(zip(ramps, cells, strict=True)))
        first, *others = (
            placed(member.parameters, own, len(expansion.all_sources), factor)
            for own, members in zip(places, kept.values(), strict=True)
            for member in members
        )
        each = (one.scores for own in kept.values() for one in own)
        scores = sum(each, np.zeros(rows.y.shape))
        losses = self.problem.loss.values(rows.y, scores * (factor / (1 + len(others))))
        leading = entries[0].trial.solution
        network = TableNetwork((), "silu", expansion, self.problem.hypothesis.trend)
        count = 1 + len(others)
        return replace(
            leading,
            parameters=first,
            companions=tuple(others),
            result=replace(
                leading.result, objective=float((rows.normalised_weights @ losses).sum())
            ),
            progress=Progress(
                self.controls.seed, entries[0].trial.best.epochs, [0] * count, [{}] * count
            ),
            hypothesis=network.of_member(first),
        )
