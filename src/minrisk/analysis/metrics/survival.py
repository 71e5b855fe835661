"""The scores of a survival model.

Rows are compared only within a stratum and a fold, since the scores of two fits have other origins
and scales. The gain in partial likelihood is per event, which unlike its share does not depend on
the number of rows. As `1 − exp(−2·gain)` it is the pseudo-R² of O'Quigley, Xu and Stare (2005).
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from minrisk.analysis.metrics.base import Scorer
from minrisk.analysis.metrics.brier import Brier, Curves
from minrisk.analysis.metrics.kaplan_meier import KaplanMeier
from minrisk.analysis.metrics.uncertainty import Mean, Score, Scores, Units
from minrisk.losses.cox import ENTRY, EVENTS, STRATUM, TIME
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.follow_up import read_durations
from minrisk.targets import Outcomes, SurvivalTarget
from minrisk.targets.survival import Baseline

# The integrated Brier score is the mean at so many times.
GRID_SIZE = 50
NO_START = "There is no Brier score, since rows that enter late were not followed from time 0."
NO_PAIRS = (
    "No scored row has an event while another of its stratum and fold is still at risk, so there "
    "is nothing to compare. Score on more rows, or in fewer folds."
)


class SurvivalScorer(Scorer[SurvivalTarget]):
    gain_wording = "with a pseudo-R² of {}"

    def metrics(self, outcomes: Outcomes, weights: Array, units: Units) -> Scores:
        if (concordance := self.concordance(outcomes, weights, units)) is None:
            raise ValueError(NO_PAIRS)
        scores = {"concordance": units.wilson_interval(concordance, of_rows=False)}
        if brier := self.brier:
            grid = brier.horizon * (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
            times = {"integrated_brier": grid} if brier.horizon else {}
            for name, own in (times | {f"brier:{time:g}": [time] for time in brier.times}).items():
                if found := brier.mean_over(read_durations("time", own), outcomes):
                    scores[name] = units.log_interval(found)
        gain = self._likelihood_gain(outcomes, weights)
        return scores | {"likelihood_gain": units.bounded_interval(gain, -np.inf, np.inf)}

    def concordance(self, outcomes: Outcomes, weights: Array, units: Units) -> Mean | None:
        """None if no pair of rows can be compared."""
        from minrisk.analysis.metrics.concordance import pair_sums  # imports Numba

        keys = outcomes.truth[:, STRATUM].astype(np.int64)
        if outcomes.folds is not None:
            keys = keys * (outcomes.folds.max() + 1) + outcomes.folds
        _, firsts, sets = np.unique(keys, return_index=True, return_inverse=True)
        assert outcomes.decision_values is not None
        pairs, margins = pair_sums(outcomes.truth, outcomes.decision_values, weights, sets)
        if not pairs.any():
            return None
        somers = float(np.clip(margins.sum() / pairs.sum(), -1, 1))
        # Where a whole set is one unit, that has both rows of each pair, and loses the pair once.
        is_shared = np.bincount(sets, units.numbers != units.numbers[firsts][sets]) > 0
        influence = (margins - somers * pairs) / pairs.sum() / np.where(is_shared, 1, 2)[sets]
        return Mean((1 + somers) / 2, influence, weights)

    @cached_property
    def brier(self) -> Brier | None:
        """With late entry a row may be one stretch of a subject, which has no curve from time 0."""
        assert self.sample is not None
        y = self.target.truth(self.sample)
        return None if (y[:, ENTRY] > 0).any() else Brier(y, self.sample)

    def brier_at(self, time: float, outcomes: Outcomes) -> Mean:
        if (brier := self.brier) is None:
            raise ValueError(NO_START)
        times = read_durations("time", [time])
        if times[0] > (end := brier.y[brier.part.weights > 0, TIME].max()):
            raise ValueError(f"No scored row was followed beyond {end:g}.")
        if (found := brier.mean_over(times, outcomes)) is None:
            raise ValueError(f"The model has no curves for these rows at {time:g}.")
        return found

    def losses(self, outcomes: Outcomes, weights: Array) -> Array:
        """Each is also the slope of their weighted sum by the row's weight, less its event."""
        assert outcomes.decision_values is not None
        likelihood = self.target.loss.for_rows(outcomes.truth, weights, outcomes.folds)
        return likelihood.values(outcomes.truth, outcomes.decision_values[:, None])[:, 0]

    def _likelihood_gain(self, outcomes: Outcomes, weights: Array) -> Mean:
        """Over a model of nothing but any offset."""
        assert self.sample is not None
        flat = self.target.shifted(np.zeros((len(weights), 1)), self.sample.offset)[:, 0]
        gains = self.losses(replace(outcomes, decision_values=flat), weights)
        gains = gains - self.losses(outcomes, weights)
        events = weights * (outcomes.truth[:, EVENTS] > 0)
        value = float(weights @ gains / events.sum())
        return Mean(value, (weights * gains - value * events) / events.sum(), weights)

    def gain(self, own: Outcomes, constant: Outcomes, weights: Array, units: Units) -> Score | None:
        found = units.t_interval(self._likelihood_gain(own, weights))
        ends = (at for at in (found.value, found.low, found.high) if at is not None)
        return Score(*(float(-np.expm1(min(-2 * at, 700))) for at in ends))

    def baseline(
        self, known: Partition, scored: Partition, truth: Array, *, weighted: bool
    ) -> Outcomes:
        """All rows get one curve, that of Kaplan and Meier. Only an offset ranks them."""
        curve = KaplanMeier.of(y := self.target.truth(known), known.weights)
        with np.errstate(divide="ignore"):
            logs = np.log(-np.log(curve.survival[1:].clip(1e-300)))
        pooled = Baseline(curve.times, logs, np.array([0, len(logs)]), y[:, TIME].max()[None])
        target = replace(self.target, labels=None, baseline=pooled)
        outcomes = target.outcomes(np.zeros((len(truth), 1)), truth)
        ranked = self.target.shifted(np.zeros((len(truth), 1)), scored.offset)[:, 0]
        return replace(outcomes, decision_values=ranked)

    def known_afterwards(self, truth: Array) -> Iterator[tuple[dict[str, Array], bool]]:
        assert self.sample is not None
        yield {(self.target.names or ["time"])[0]: truth[:, TIME]}, False
        yield {self.sample.roles.get("event", "event"): 1 * (truth[:, EVENTS] > 0)}, True

    @property
    def criterion(self) -> str:
        return repr(self.target.loss)

    def heading(self, metric: str) -> str:
        name, _, time = metric.partition(":")
        if name == "integrated_brier" and self.sample and self.brier:
            return f"mean Brier up to {self.brier.horizon:,.12g}"
        return f"Brier score at {float(time):,.12g}" if time else super().heading(metric)

    def remarks(self, outcomes: Outcomes, scores: Scores) -> list[str]:
        assert self.sample is not None
        sample, count = self.sample, int(self.sample.copies @ (outcomes.truth[:, EVENTS] > 0))
        text = f"The scored rows have {counted(count, 'event')}."
        text += " Rows are compared only within a stratum." * (sample.strata is not None)
        if self.brier is None:
            return [f"{text} {NO_START}"]
        has_none = np.isnan(Curves.of(outcomes, sample, np.zeros(1)).cumulative_hazards(0))
        if any(name.startswith("brier") for name in scores) or "integrated_brier" in scores:
            text += " The constant's curve is that of Kaplan and Meier."
            if has_none.any():
                rows = counted(has_none.sum(), "row")
                text += f" It stands in for {rows} of strata that the fit lacked."
        elif has_none.any():
            text += " There is no Brier score, since the fit has no baseline for these strata."
        elif self.brier.horizon:
            text += " There is no Brier score, since the fit's rows were not followed so long."
        return [text]
