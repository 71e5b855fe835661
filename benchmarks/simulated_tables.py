"""Tables drawn from a seed, whose true effects are known.

Errors are tied together through a Gaussian copula. So each row has exactly its family's
distribution, and the effects stay true, whatever the groups or the time do.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import signal, special, stats

import minrisk as mr

CHOICES = {
    "rows": [40, 100, 300, 1000, 3000],
    "columns": [1, 3, 10, 30],
    "signal": [0.0, 0.3, 1.5],
    "related": [0.0, 0.9],
    "noise": ["normal", "heavy", "skewed", "uneven"],
    "loss": ["squared", "squared", "huber", "absolute", "poisson", "gamma", "logistic", "logistic"],
    "hypothesis": ["linear"] * 11 + ["mlp"],
    "design": ["independent", "counts", "weights", "groups", "time"],
    "groups": [10, 30, 100],
    "dependence": [0.3, 0.6, 0.9],
}
NOISES = {
    "normal": stats.norm(),
    "uneven": stats.norm(),
    "heavy": stats.t(4, scale=0.5**0.5),
    "skewed": stats.lognorm(0.6, -1.52, 1.27),
}


@dataclass(frozen=True)
class Setting:
    """`signal` is the deviation of the true score, and `related` the columns' correlation.

    For counts, any noise but "normal" is overdispersion. `dependence` is the correlation of the
    errors within a group, and in a series the share of them that persists.
    """

    rows: int = 300
    columns: int = 3
    signal: float = 0.3
    related: float = 0.0
    noise: str = "normal"
    loss: str = "squared"
    hypothesis: str = "linear"
    design: str = "independent"
    groups: int = 30
    dependence: float = 0.6

    @classmethod
    def drawn(cls, rng):
        chosen = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()}
        if chosen["design"] == "counts":
            chosen["columns"] = min(chosen["columns"], 3)
        if chosen["design"] == "time" or chosen["loss"] == "logistic":
            chosen["rows"] = max(chosen["rows"], 100)
        chosen["groups"] = min(chosen["groups"], chosen["rows"] // 2)
        return cls(**chosen | {"columns": min(chosen["columns"], chosen["rows"] // 10)})

    @property
    def effects(self):
        """Every other column has none."""
        effects = np.resize([1.0, 0.0, -0.5, 0.0], self.columns)
        variance = (1 - self.related) * effects @ effects + self.related * effects.sum() ** 2
        signal = self.signal / (2 if self.loss in ("poisson", "gamma") else 1)
        return signal * effects / np.sqrt(variance)

    def model(self, **options):
        kind = mr.Classifier if self.loss == "logistic" else mr.Regressor
        options |= {"effort": 0.3} if self.hypothesis == "mlp" else {}
        return kind(self.hypothesis, self.loss, random_state=0, n_jobs=1, **options)

    @property
    def roles(self):
        """The arguments of `fit`. A series gets none, and its rows come in no order."""
        roles = {"counts": "sample_weight", "weights": "sample_weight", "groups": "groups"}
        return {roles[self.design]: "role"} if self.design in roles else {}

    def table(self, rng, rows=None):
        """Columns x0, x1 and so on, the target y, and any `role` or `day`."""
        rows, extras = rows or self.rows, {}
        if self.design == "groups":
            count = max(2, round(self.groups * rows / self.rows))
            sizes = rng.gamma(3, size=count)
            extras["role"] = rng.choice(count, rows, p=sizes / sizes.sum())

        def normal(width, share):
            own, common = rng.normal(size=(2, rows, width))
            if self.design == "groups":
                common = rng.normal(size=(extras["role"].max() + 1, width))[extras["role"]]
            elif self.design == "time":
                common = signal.lfilter([0.1**0.5], [1, -(0.9**0.5)], common, axis=0)
            return np.sqrt(1 - share) * own + np.sqrt(share) * common

        X = normal(self.columns + 1, 0.5)
        X = np.sqrt(1 - self.related) * X[:, 1:] + np.sqrt(self.related) * X[:, :1]
        X = X.round().clip(-2, 2) if self.design == "counts" else X
        y = self._targets(X, special.ndtr(normal(1, self.dependence)[:, 0]))
        if self.design == "weights":
            extras["role"] = 37.5 * np.exp(0.3 * X[:, 0] + 0.8 * rng.normal(size=rows))
        if self.design == "time":
            extras["day"] = pd.date_range("2001-01-01", periods=rows)
        table = pd.DataFrame(X).add_prefix("x").assign(y=y, **extras)
        if self.design == "counts":
            return table.value_counts().rename("role").reset_index()
        return table.sample(frac=1, random_state=rng).reset_index(drop=True)

    def means(self, X):
        """Of the target, for rows with these columns."""
        scores = X @ self.effects
        if self.loss == "logistic":
            return special.expit(scores - 0.7)
        return np.exp(1 + scores) if self.loss in ("poisson", "gamma") else scores

    def _targets(self, X, quantiles):
        scores, spread = X @ self.effects, np.exp(X[:, 0] / 2 * (self.noise == "uneven"))
        means = self.means(X)
        if self.loss == "logistic":
            return 1 * (quantiles < means)
        if self.loss == "poisson":
            if self.noise == "normal":
                return stats.poisson.ppf(quantiles, means)
            return stats.nbinom.ppf(quantiles, 2 / spread, 1 / (1 + means * spread / 2))
        if self.loss == "gamma":
            return stats.gamma.ppf(quantiles, 2 / spread, scale=means * spread / 2)
        y = scores + spread * NOISES[self.noise].ppf(quantiles)
        return (2 * y).round() / 2 if self.design == "counts" else y
