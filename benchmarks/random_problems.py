"""Linear problems drawn at random, each with minrisk's model and scikit-learn's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, scale
from sklearn.svm import LinearSVC

import minrisk as mr

MOST_CELLS = 25_000_000
EXACT = {"tol": 1e-7, "max_iter": 100_000}
# The loss, the norm, and whether it is tuned: all that scikit-learn has an estimator for.
TUNABLE = [(loss, norm) for loss in ("squared", "logistic") for norm in ("l1", "l2")]
KINDS = [(*pair, tuned) for pair in TUNABLE for tuned in (False, True)] + [
    *((loss, "l2", False) for loss in ("poisson", "gamma", "huber", "hinge", "squared_hinge")),
    ("squared_hinge", "l1", False),
    ("quantile", "l1", False),
]
CLASSIFYING = ("logistic", "hinge", "squared_hinge")
# Every built-in convex loss. A fan is the quantile loss at five levels.
LOSSES = (
    *CLASSIFYING,
    *("ordinal", "squared", "huber", "absolute", "quantile", "fan"),
    *("poisson", "gamma", "tweedie", "negative_binomial"),
)
NORMS = {"l1": mr.L1, "l2": mr.L2, "en": mr.ElasticNet}


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Drawn:
    seed: int
    rows: int
    columns: int
    storage: str
    correlation: float
    loss: str
    norm: str
    tuned: bool
    classes: int
    # Whether the first two weights may not be negative.
    bounded: bool = False

    @classmethod
    def of(cls, seed):
        rng = np.random.default_rng(seed)
        storage = str(rng.choice(["dense", "sparse", "frame"]))
        while True:
            rows, columns = int(_log_uniform(rng, 500, 50_000)), int(_log_uniform(rng, 20, 10_000))
            if storage != "dense" or rows * columns <= MOST_CELLS:
                break
        loss, norm, tuned = KINDS[rng.integers(len(KINDS))]
        many = loss in CLASSIFYING and rng.random() < 0.5
        classes = round(_log_uniform(rng, 3, 30)) if many else 2 * (loss in CLASSIFYING)
        correlation = float(rng.choice([0, 0, 0.5, 0.9]))
        return cls(seed, rows, columns, storage, correlation, loss, norm, tuned, classes)

    @classmethod
    def of_any_loss(cls, seed):
        """Tuned, and smaller. scikit-learn has no estimator for most of these."""
        rng = np.random.default_rng([seed, 2])
        loss, storage = LOSSES[seed % len(LOSSES)], str(rng.choice(["dense", "sparse", "frame"]))
        rows, columns = int(_log_uniform(rng, 300, 12_000)), int(_log_uniform(rng, 8, 300))
        norm, bounded = str(rng.choice(["l2", "l2", "l1", "l1", "en"])), rng.random() < 0.25
        classes = 2 * (loss in CLASSIFYING)
        if loss == "ordinal" or (classes and rng.random() < 0.5):
            classes = int(rng.integers(3, 9))
        correlation = float(rng.choice([0, 0, 0.5, 0.9]))
        bounded &= classes <= 2 or loss == "ordinal"
        return cls(seed, rows, columns, storage, correlation, loss, norm, True, classes, bounded)

    def __str__(self):
        return (
            f"{self.seed:5} {self.storage:6} {self.rows:6} x {self.columns:<5} "
            f"r={self.correlation:<3} {self.loss:17} {self.classes or '':2} {self.norm} "
            f"{'tuned' if self.tuned else 'given'} {'bounds' if self.bounded else '':6}"
        )

    def data(self):
        """X, y and the strength: for L1 a share of the largest that matters, for L2 a prior's."""
        rng = np.random.default_rng([self.seed, 1])
        X, matrix = self.table(rng)
        shape = matrix.shape[1], self.classes if self._is_multiclass else 1
        weights = rng.normal(size=shape) * (rng.random(shape) < _log_uniform(rng, 0.01, 1))
        weights[rng.integers(min(shape[0], 10), size=3)] += rng.normal(size=(3, shape[1]))
        signal = scale(matrix @ weights) * rng.uniform(1, 3)
        y = self._targets(signal, rng)
        if self.norm == "l2":
            return X, y, _log_uniform(rng, 0.1, 100) / self.rows
        slopes = np.eye(self.classes)[y] if self.classes else y[:, None]
        if self.loss == "quantile":
            slopes = np.sign(slopes - np.median(y)) / 2
        largest = np.abs(matrix.T @ (slopes - slopes.mean(axis=0))).max() / self.rows
        return X, y, largest * _log_uniform(rng, 0.01, 0.3)

    def table(self, rng):
        """X, and its columns as numbers."""
        return getattr(self, f"_{self.storage}")(rng)

    def ours(self, strength):
        kind = mr.Classifier if self.classes else mr.Regressor
        loss = mr.Quantile([0.1, 0.25, 0.5, 0.75, 0.9]) if self.loss == "fan" else self.loss
        norm = NORMS[self.norm](None if self.tuned else strength)
        if not self.bounded:
            return kind(loss=loss, regularizer=norm)
        columns = ["number0", "number1"] if self.storage == "frame" else [0, 1]
        return kind(loss=loss, regularizer=[norm, mr.Bounds(lower=dict.fromkeys(columns, 0))])

    def theirs(self, X, strength):
        model = self._tuned() if self.tuned else self._given(strength)
        if self.storage != "frame":
            return model
        categories = list(X.select_dtypes("category"))
        steps = (
            (OneHotEncoder(handle_unknown="ignore"), categories),
            (StandardScaler(), X.columns.drop(categories)),
        )
        return make_pipeline(make_column_transformer(*steps), model)

    def _given(self, strength):
        cost = 1 / (self.rows * strength)
        if self.loss == "logistic":
            return lm.LogisticRegression(C=cost, l1_ratio=self._ratio, solver=self._solver, **EXACT)
        if self.classes:
            return LinearSVC(self.norm, self.loss, C=cost, **EXACT)
        if self.loss == "squared" and self.norm == "l2":
            return lm.Ridge(1 / cost, tol=EXACT["tol"])
        if self.loss == "quantile":
            return lm.QuantileRegressor(alpha=strength)
        if self.loss == "huber":  # It also estimates a scale, so its objective is not quite ours.
            return lm.HuberRegressor(alpha=1 / cost, **EXACT)
        kinds = {"squared": lm.Lasso, "poisson": lm.PoissonRegressor, "gamma": lm.GammaRegressor}
        return kinds[self.loss](alpha=strength, **EXACT)

    def _tuned(self):
        if self.loss == "squared":
            return lm.LassoCV() if self.norm == "l1" else lm.RidgeCV()
        return lm.LogisticRegressionCV(l1_ratios=[self._ratio], solver=self._solver)

    @property
    def _is_multiclass(self):
        return self.classes > 2 and self.loss != "ordinal"

    @property
    def _ratio(self):
        return float(self.norm == "l1")

    @property
    def _solver(self):
        return "lbfgs" if self.norm == "l2" else "liblinear" if self.classes == 2 else "saga"

    def _numbers(self, rng, columns):
        """Each is correlated with the one before it."""
        X = rng.normal(size=(columns, self.rows))
        for j in range(1, columns):
            X[j] = self.correlation * X[j - 1] + np.sqrt(1 - self.correlation**2) * X[j]
        return np.ascontiguousarray(scale(X.T))

    def _dense(self, rng):
        return (X := self._numbers(rng, self.columns)), X

    def _sparse(self, rng):
        """Documents under Zipf's law. A word tends to bring its neighbour."""
        frequencies = 1 / (np.arange(self.columns) + 10.0)
        length = max(3, min(self.columns // 8, int(_log_uniform(rng, 10, 100))))
        words = rng.choice(self.columns, (self.rows, length), p=frequencies / frequencies.sum())
        pairs = words[:, : length // 2 * 2].reshape(self.rows, -1, 2)
        tied = rng.random(pairs.shape[:2]) < self.correlation
        pairs[tied, 1] = (pairs[tied, 0] + 1) % self.columns
        places = np.repeat(np.arange(self.rows), pairs[0].size), pairs.ravel()
        counts = sparse.csr_matrix((np.ones(pairs.size), places), (self.rows, self.columns))
        return (X := TfidfTransformer().fit_transform(counts)), X

    def _frame(self, rng):
        """Some numbers, and categories with about as many levels as make up the columns."""
        numbers = self._numbers(rng, int(rng.integers(2, min(30, self.columns // 2))))
        frame = {f"number{j}": column for j, column in enumerate(numbers.T)}
        blocks, left = [sparse.csr_matrix(numbers)], self.columns - numbers.shape[1]
        while left > 1:
            levels = min(left, int(_log_uniform(rng, 2, min(400, self.rows / 5))))
            chances = 1 / (np.arange(levels) + 3.0)
            codes = rng.choice(levels, self.rows, p=chances / chances.sum())
            ranks = np.argsort(np.argsort(numbers[:, len(frame) % numbers.shape[1]]))
            follows = rng.random(self.rows) < self.correlation
            codes = np.where(follows, np.sort(codes)[ranks], codes)
            names = [f"level {level}" for level in range(levels)]
            frame[f"category{len(frame)}"] = pd.Categorical.from_codes(codes, names)
            blocks.append(sparse.identity(levels, format="csr")[codes])
            left -= levels
        return pd.DataFrame(frame), sparse.hstack(blocks, "csr")

    def _targets(self, signal, rng):
        if self._is_multiclass:
            labels = np.argmax(signal + rng.gumbel(size=signal.shape), axis=1)
            labels[: 5 * self.classes] = np.arange(5 * self.classes) % self.classes
            return labels
        signal = signal[:, 0]
        if self.classes:
            latent = signal + rng.logistic(size=self.rows)
            cuts = np.quantile(latent, np.linspace(0, 1, self.classes + 1)[1:-1])
            return np.digitize(latent, cuts if self.classes > 2 else [0])
        means = np.exp(np.clip(signal / 3, -4, 4))
        if self.loss == "poisson":
            return rng.poisson(means).astype(float)
        if self.loss == "negative_binomial":
            return rng.poisson(rng.gamma(2, means / 2)).astype(float)
        if self.loss == "tweedie":
            return rng.gamma(rng.poisson(means), 1.0)
        if self.loss == "gamma":
            return rng.gamma(2, means / 2)
        return signal + rng.standard_t(30 if self.loss == "squared" else 3, self.rows)
