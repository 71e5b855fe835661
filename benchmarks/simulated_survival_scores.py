"""Times to an event that are drawn from a seed, and whether the intervals of their scores hold.

The true concordance and gain are those of very many rows. The true Brier score is that of their
times before censoring.
"""

import warnings
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

import minrisk as mr

FRESH_ROWS = 40_000
CHOICES = {
    "design": ["independent", "ties", "strata", "pairs", "late entry", "groups", "weights"],
    "signal": [0.0, 0.2, 1.0],
    "rows": [80, 200, 600],
    # The mean time until censoring. That until the event is about 1.
    "follow_up": [0.5, 3.0],
}
ROLES = {"strata": "strata", "pairs": "strata", "late entry": "entry", "groups": "groups"}
ROLES |= {"weights": "sample_weight"}


@dataclass(frozen=True)
class Study:
    design: str = "independent"
    signal: float = 1.0
    rows: int = 200
    follow_up: float = 3.0

    @classmethod
    def drawn(cls, rng, **stated):
        return cls(**{name: rng.choice(values).item() for name, values in CHOICES.items()} | stated)

    @property
    def roles(self):
        return {"event": "event"} | ({ROLES[self.design]: "role"} if self.design in ROLES else {})

    def table(self, rng, rows=None):
        """The frame, and each row's time before censoring."""
        rows = rows or self.rows
        X, role, shift = rng.normal(size=(rows, 3)), np.zeros(rows), 0.0
        if self.design == "strata":
            shift = (role := rng.integers(3, size=rows)) / 2 - 0.5
        elif self.design in ("pairs", "groups"):
            role = np.arange(rows) // (2 if self.design == "pairs" else 4)
            shift, X = 0.7 * rng.normal(size=rows)[role], (X + X[::-1][role]) / 2**0.5
        elif self.design == "late entry":
            role = rng.uniform(0, 1, rows)
        elif self.design == "weights":
            role = rng.lognormal(0, 0.5, rows)
        start = role * (self.design == "late entry")
        time = start + rng.exponential(np.exp(-self.signal * (X @ [0.8, -0.6, 0]) - shift))
        end = start + rng.exponential(self.follow_up, rows)
        if self.design == "ties":
            time, end = np.ceil(5 * time), np.ceil(5 * end)
        frame = pd.DataFrame(X, columns=["a", "b", "c"])
        frame = frame.assign(time=np.minimum(time, end), event=time <= end)
        return frame.assign(**{"role": role} if self.design in ROLES else {}), time


def true_brier(model, fresh, times):
    """A function of the times to average over."""
    strata = fresh["role"] if "strata" in model.model_.roles else None
    places = np.zeros(len(fresh), int) if strata is None else strata.to_numpy()
    hazards, target = model.predict(fresh), model.model_.target
    labels = None if strata is None else np.array(target.labels)

    @cache
    def at(time):
        table = target.cumulative_hazards(np.array([time + 1e-9]), labels, 1)[0]
        return np.square(np.exp(-table[places, 0] * hazards) - (times > time)).mean()

    return lambda grid: np.mean(list(map(at, grid)))


def intervals(study, rng, repeats):
    """Each rate's name, and whether one interval held. One fit is scored on many samples."""
    training, (fresh, times) = study.table(rng, 300)[0], study.table(rng, FRESH_ROWS)
    plain = mr.Survival(regularizer=None).fit(training, "time", **study.roles)
    rival = mr.Survival(regularizer=None).fit(training.drop(columns="b"), "time", **study.roles)
    models = {"model": plain, "rival": rival}
    truth, rises = mr.score_model(models, fresh, "time"), mr.column_importance(plain, fresh, "time")
    has_curves = study.design not in ("pairs", "late entry")
    briers = [true_brier(one, fresh, times) for one in models.values() if has_curves]
    for repeat in range(repeats):
        card = mr.score_model(models, sample := study.table(rng)[0], "time")
        for name, score in card.scores.items():
            kind, _, at = name.partition(":")
            if "brier" not in kind:
                true, difference = truth.scores[name].value, truth.differences["rival"][name].value
            elif has_curves:
                grid = [float(at)] if at else card.summary()["horizon"] * (np.arange(50) + 0.5) / 50
                true, other = (brier(np.array(grid)) for brier in briers)
                difference = true - other
            else:
                continue
            yield kind, score.low <= true <= score.high
            found = card.differences["rival"][name]
            yield f"difference in {kind}", found.low <= difference <= found.high
        if not repeat % 4:
            for name, found in mr.column_importance(plain, sample, "time").intervals.items():
                yield "importance", found.low <= rises[name] <= found.high


def alarms(study, rng, repeats):
    """Whether `evaluate` says that a model without any signal beats a constant."""
    for repeat in range(repeats):
        folds = 5 if repeat % 2 else None
        result = mr.evaluate(mr.Survival(), study.table(rng)[0], "time", folds=folds, **study.roles)
        yield "gain without a signal", result.checks[0].passed


def measure(study, seed, repeats):
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = list(intervals(study, rng, repeats))
        found += [] if study.signal else list(alarms(study, rng, repeats // 2))
    return pd.DataFrame(found, columns=["rate", "is_held"]).assign(**vars(study))


def studies(seed):
    """One for each design and signal."""
    rng = np.random.default_rng(seed)
    pairs = ((design, signal) for design in CHOICES["design"] for signal in CHOICES["signal"])
    return [Study.drawn(rng, design=design, signal=signal) for design, signal in pairs]
