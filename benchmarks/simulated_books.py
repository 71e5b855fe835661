"""Books of policies drawn from a seed, whose true relativities are known.

`stated_rates.py` measures the rates that rating tables and deciles state on them.
"""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

import minrisk as mr

CHOICES = {
    "rows": [1000, 5000],
    "signal": [0.0, 0.1, 0.5],
    "kind": ["poisson", "overdispersed", "negative_binomial", "severity", "premium", "fleets"],
    "form": ["plain", "spline", "interaction"],
    "is_tuned": [False, False, True],
}
ZONES, SHARES, EFFECTS = list("abcde"), [0.4, 0.3, 0.2, 0.07, 0.03], np.array([0, 1, -1, 0, 1])
AGE_EDGES, BASE_AGE, FLEETS = [25, 35, 50, 65], 40, 40
LOSSES = {"negative_binomial": "negative_binomial", "severity": "gamma", "premium": "tweedie"}


@dataclass(frozen=True)
class Book:
    """`signal` is the size of an effect on the log rate. A policy has about 0.12 claims."""

    rows: int = 1000
    signal: float = 0.1
    kind: str = "poisson"
    form: str = "plain"
    is_tuned: bool = False

    @classmethod
    def drawn(cls, rng, kind):
        chosen = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
        return cls(**chosen | {"kind": kind})

    @property
    def roles(self):
        role = "sample_weight" if self.kind in ("severity", "premium") else "exposure"
        return {role: "volume"} | ({"groups": "fleet"} if self.kind == "fleets" else {})

    def model(self):
        terms = {"spline": {"splines": "age"}, "interaction": {"interactions": [("zone", "fuel")]}}
        options = {"encoder": mr.TableEncoder(**terms[self.form])} if self.form in terms else {}
        regularizer = "auto" if self.is_tuned else None
        return mr.Regressor("linear", LOSSES.get(self.kind, "poisson"), regularizer, **options)

    def table(self, rng, rows=None):
        """With each row's true `mean`. Fuel has no effect."""
        rows = rows or self.rows // (5 if self.kind == "severity" else 1)
        zone, age = rng.choice(5, rows, p=SHARES), rng.integers(18, 80, rows)
        fleet, is_diesel = (
            rng.integers(0, FLEETS * max(rows // self.rows, 1), rows),
            rng.random(rows) < 0.4,
        )
        volume, factor = (
            rng.uniform(0.2, 1, rows),
            np.exp(self.signal * (EFFECTS[zone] - (age - BASE_AGE) / 30)),
        )
        mean, frailty = 0.2 * volume * factor, 1.0
        if self.kind in ("overdispersed", "negative_binomial"):
            frailty = rng.gamma(0.4, 1 / 0.4, rows)
        if self.kind == "fleets":
            frailty, is_diesel = rng.gamma(4, 1 / 4, fleet.max() + 1)[fleet], fleet % 5 < 2
        y = rng.poisson(mean * frailty)
        if self.kind == "severity":
            volume, mean = rng.geometric(0.4, rows), 1000 * factor
            y = rng.gamma(volume, mean / volume)
        if self.kind == "premium":
            y, mean = rng.gamma(2 * y, 500) / volume, 1000 * mean / volume
        columns = {
            "zone": np.array(ZONES)[zone],
            "age": age,
            "volume": volume,
            "y": y,
            "mean": mean,
        }
        columns["fuel"] = np.where(is_diesel, "diesel", "petrol")
        return pd.DataFrame(columns | ({"fleet": fleet} if self.kind == "fleets" else {}))


def relativities(book, model, table):
    """Whether each interval of the rating table holds the truth."""
    base = {"zone": "a", "fuel": "petrol", "age": BASE_AGE}
    found = mr.rating_table(model, table, "y", bands={"age": AGE_EDGES}, base=base).to_pandas()[1:]
    band = np.searchsorted(AGE_EDGES, table.age, "right")
    ages = np.bincount(band, table.volume * table.age) / np.bincount(band, table.volume)
    logs = np.where(
        found.column == "zone", found.level.map(dict(zip(ZONES, EFFECTS, strict=True))), 0.0
    )
    logs[found.column == "age"] = (ages[np.searchsorted(AGE_EDGES, BASE_AGE, "right")] - ages) / 30
    truth = np.exp(book.signal * logs)
    for is_held in ((found.lower <= truth) & (truth <= found.upper))[found.lower.notna()]:
        yield "intervals of relativities", is_held


def lift(book, model, rng):
    """On new rows. The true Gini index is that of the true means of very many."""
    sample, fresh = book.table(rng), book.table(rng, 20_000)
    found = mr.score_model(model, sample, "y", coverage=None)
    truth = mr.score_model(model, fresh, "mean", coverage=None)
    for name in ("gini", "actual_to_expected"):
        score, true = found.scores[name], truth.scores[name].value
        yield f"intervals of {name}", score.low - 1e-9 <= true <= score.high + 1e-9
    deciles, means = found.deciles, mr.score_model(model, sample, "mean", coverage=None).deciles
    for is_held in means["actual_rate"].is_between(*deciles["actual_rate_low", "actual_rate_high"]):
        yield "intervals of deciles", is_held


def measure(book, seed, repeats):
    """A row for each interval that was stated."""
    found = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for rng in (np.random.default_rng([*seed, repeat]) for repeat in range(repeats)):
            table = book.table(rng).drop(columns="mean")
            model = book.model().fit(table, "y", **book.roles)
            found += [*relativities(book, model, table), *lift(book, model, rng)]
    return pd.DataFrame(found, columns=["rate", "is_held"]).assign(**vars(book))
