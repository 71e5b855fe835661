"""The time to an event, which may be censored: the target of a survival model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from minrisk.losses import Loss
from minrisk.losses.cox import ENTRY, EVENTS, OFFSET, STRATUM, TIME, PartialLikelihood
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import counted, listing, named, option, rows_named
from minrisk.runtime.warning import warn
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.follow_up import read_durations
from minrisk.tables.encoding.categorical import match
from minrisk.targets.base import EncodedTargets, Outcomes, Target, TargetOptions, TargetSummary


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard at a score of 0: a step function for each stratum.

    Its steps lie at `times`, in order within each of the strata, which begin at `starts`. Nothing
    is known after a stratum's latest time, in `ends`.
    """

    times: Array
    log_hazards: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, likelihood: PartialLikelihood, scores: Array) -> Baseline:
        """Breslow's estimate, with Efron's correction for ties."""
        hazards, sets, y = likelihood.at(scores), likelihood.sets, likelihood.y
        strata = y[:, STRATUM].astype(np.int64)
        starts = np.searchsorted(sets.strata, np.arange(strata.max() + 2))
        np.maximum.at(ends := np.zeros(len(starts) - 1), strata, y[:, TIME])
        logs = np.split(np.log(hazards.steps[:, 0]) - hazards.shift, starts[1:-1])
        totals = np.concatenate(list(map(np.logaddexp.accumulate, logs)))
        return cls(sets.times, totals, starts, ends)

    def at(self, times: Array, stratum: int) -> Array:
        """Its logarithm."""
        own = slice(*self.starts[stratum : stratum + 2])
        logs = np.append(-np.inf, self.log_hazards[own])
        found = logs[np.searchsorted(self.times[own], times, "right")]
        return np.where(times > self.ends[stratum], np.nan, found)


@dataclass(frozen=True)
class SurvivalTarget(Target):
    """`labels` are those of any strata, in order. A fit ends by finding the `baseline`."""

    has_labels = False

    labels: Sequence[str] | None = None
    has_entry: bool = False
    baseline: Baseline | None = None

    @classmethod
    def require_own_roles(cls, part: Partition) -> None:
        if part.exposure is not None:
            raise ValueError("A survival model takes no exposure. Give its log as the offset.")

    @classmethod
    def label_weights(cls, part: Partition) -> tuple[Array, Array]:
        if part.strata is None:
            return super().label_weights(part)
        labels, codes = np.unique(part.strata, return_inverse=True)
        totals = np.bincount(codes, part.weights)
        return labels[totals > 0], totals[totals > 0]

    @classmethod
    def learn(cls, summary: TargetSummary, loss: Loss, spec: TargetOptions) -> Self:
        has_strata = summary.labels.dtype.kind == "U"
        labels = tuple(summary.labels.tolist()) if has_strata else None
        return cls(loss, summary.names, labels, summary.has_entry)

    def encode(self, part: Partition, summary: TargetSummary) -> EncodedTargets:
        y = self.read(part)
        fails = (y[:, EVENTS] > 0) & (part.weights > 0)
        if not fails.any():
            raise ValueError(
                "There are no events: every time is censored, so there is nothing to compare. "
                f"Check that {named('event')} is yes, true or 1 where the event happened."
            )
        return EncodedTargets(y, part.weights, part.groups, fails.astype(np.int64))

    def read(self, part: Partition) -> Array:
        """With the columns that the loss takes. Strata are numbered among those of these rows."""
        if part.is_streamed:
            raise ValueError("A survival model compares all rows, so it needs them in memory.")
        if part.event is None:
            raise ValueError(
                f"Give {named('event')}, which tells observed times from censored ones. If every "
                f"event was observed, give {option('event', True)}."
            )
        for role, had in ("strata", self.labels is not None), ("entry", self.has_entry):
            if had and getattr(part, role) is None:
                neutral = " An entry of 0 is from the start." * (role == "entry")
                raise ValueError(f"Give {named(role)}, since the model was fitted so.{neutral}")
        if part.y.shape[1:] not in ((), (1,)):
            raise ValueError(f"The time must be one column. Give the other as {named('event')}.")
        y = np.zeros((part.count, OFFSET + 1))
        y[:, TIME] = read_durations("time", part.y).ravel()
        y[:, EVENTS] = part.event * np.maximum(part.copies, 1)
        y[:, ENTRY] = -1 if part.entry is None else np.where(part.entry > 0, part.entry, -1)
        if len(rows := np.sort(part.positions[y[:, ENTRY] >= y[:, TIME]])):
            raise ValueError(
                f"entry must come before the time, and does not in {counted(len(rows), 'row')}: "
                f"{rows_named(rows + 1)}."
            )
        if part.strata is not None:
            if self.labels is None:
                raise ValueError("The model was fitted without strata, so give none.")
            counted_labels = np.unique(part.strata[part.weights > 0])
            y[:, STRATUM] = np.searchsorted(counted_labels, part.strata)
        if part.offset is not None:
            y[:, OFFSET] = self.offsets(part.offset)[:, 0]
        return y

    def without_exposure(
        self, coded: EncodedTargets, offset: Array | None
    ) -> tuple[Array, Array, Array | None]:
        """The targets have the offset already."""
        return super().without_exposure(coded, None)

    @classmethod
    def strata(cls, part: Partition) -> Array | None:
        return None if part.event is None else part.event.astype(np.int64)

    def can_start_from(self, earlier: Target) -> bool:
        return isinstance(earlier, SurvivalTarget)

    @property
    def outputs(self) -> int:
        return 1

    @property
    def is_flat(self) -> bool:
        return True

    def predict(self, scores: Array, exposure: Array | None = None) -> Array:
        return np.asarray(np.exp(scores[:, 0]))

    def survival(self, scores: Array, times: Any, strata: Array | None) -> Array:
        """For each row and each of the times, the chance that the event comes later."""
        assert self.baseline is not None
        times = np.atleast_1d(read_durations("times", times))
        if times.ndim != 1:
            raise ValueError(f"times must be a number or a list, not of shape {times.shape}.")
        used, places = np.unique(self._places(strata, len(scores)), return_inverse=True)
        logs = np.array([self.baseline.at(times, k) for k in used]).reshape(len(used), len(times))
        if np.isnan(logs).any():
            where = " in a stratum" * bool(self.labels)
            warn(
                f"No row was followed beyond {self.baseline.ends[used].min():g}{where}, so "
                "survival at later times is not known, and is NaN."
            )
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(-np.exp(logs[places] + scores)))

    def _places(self, strata: Array | None, count: int) -> Array:
        if (strata is None) != (self.labels is None):
            raise ValueError(
                f"Give {named('strata')} if the model was fitted with them, and only then. Each "
                "stratum has its own baseline."
            )
        if strata is None or self.labels is None:
            return np.zeros(count, np.int64)
        places = self._known_places(strata)
        if len(unknown := np.unique(strata[places < 0])):
            raise ValueError(f"The fit had no stratum {listing(unknown.tolist())}, so no baseline.")
        return places

    def _known_places(self, strata: Array) -> Array:
        """Among the fit's strata, or -1. Spelling counts as for a category."""
        labels, codes = np.unique(strata, return_inverse=True)
        return np.asarray(match(labels.tolist(), self.labels or (), by_value=True).clip(-1)[codes])

    def cumulative_hazards(
        self, times: Array, strata: Array | None, count: int
    ) -> tuple[Array, Array]:
        """For scoring: those of some baselines at the times, and each row's place among them.

        A stratum's stays level from its end to that of all. That of an unknown stratum is NaN.
        """
        baseline = self.baseline
        assert baseline is not None
        known = self._known_places(strata) if self.labels and strata is not None else [0] * count
        used, places = np.unique(known, return_inverse=True)
        logs = np.full((len(used), len(times)), np.nan)
        for row in np.flatnonzero(used >= 0):
            logs[row] = baseline.at(np.minimum(times, baseline.ends[used[row]]), used[row])
        return np.where(times > baseline.ends.max(), np.nan, np.exp(logs.clip(max=300))), places

    def responses(self, scores: Array) -> tuple[Array, list[str], str]:
        return np.exp(scores), ["the event"], "relative hazard"

    def output_labels(self) -> tuple[str, list[Any]]:
        return "target", list(self.names or range(1))

    def describe_score(self) -> str:
        return "the log of the relative hazard"

    def facts(self) -> dict[str, str]:
        if self.baseline is None:
            return {}
        each = f", for each of {len(self.labels):,} strata" if self.labels else ""
        return {"Curves": f"up to time {self.baseline.ends.max():,.6g}{each}"}

    def truth(self, part: Partition, *, quiet: bool = False) -> Array:
        """The loss's columns, without the offset, which scores have."""
        y = self.read(part)
        y[:, OFFSET] = 0
        return y

    def outcomes(
        self, scores: Array, truth: Array | None = None, exposure: Array | None = None
    ) -> Outcomes:
        """A row has no loss on its own, so those are NaN. A `Scorer` finds them from all rows."""
        with np.errstate(over="ignore"):
            hazards, sources = np.exp(scores), np.full(len(scores), self, object)
        truth, losses = hazards if truth is None else truth, np.full(len(scores), np.nan)
        return Outcomes(truth, hazards, losses, scores[:, 0], sources=sources)

    def columns(self, outcomes: Outcomes, y: Any = None) -> dict[str, Any]:
        truth = outcomes.truth
        known = {} if y is None else {"time": truth[:, TIME], "event": truth[:, EVENTS] > 0}
        return known | {"relative_hazard": outcomes.predicted[:, 0]}
