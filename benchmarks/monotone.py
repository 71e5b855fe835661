"""What a monotone default network costs in error, where the truth is monotone.

    python benchmarks/monotone.py

Each problem has 4 to 12 correlated columns. The truth rises or falls in one to three of them, in
steps, bends and products, and is free in the others. The error is the RMSE or the log loss on
20,000 new rows. The exit status is 1 if the geometric mean is over 3% above the free network's.
"""

import argparse
import sys

import numpy as np
import polars as pl
from scipy.special import expit
from scipy.stats import gmean

import minrisk as mr

TARGET, NEW_ROWS = 1.03, 20_000
RISING = (np.tanh, np.sign, lambda x: x, lambda x: np.maximum(x, 0), lambda x: np.exp(x / 2))
FREE = (np.abs, np.square, lambda x: np.sin(2 * x), lambda x: x, np.zeros_like)


def problem(rng):
    rows, width = int(np.exp(rng.uniform(np.log(500), np.log(10_000)))), rng.integers(4, 13)
    X = rng.normal(size=(rows + NEW_ROWS, width)) + 0.5 * rng.normal(size=(rows + NEW_ROWS, 1))
    signs = rng.choice([-1, 1], rng.integers(1, 4))
    truth = sum(rng.normal(0, 0.4) * rng.choice(FREE)(x) for x in X.T[len(signs) :])
    for sign, x in zip(signs, X.T, strict=False):
        strength = 2 * expit(rng.normal() * X[:, rng.integers(len(signs), width)])
        truth += sign * strength * rng.choice(RISING)(x - rng.normal(0, 0.5))
    X = pl.DataFrame(X)
    ways = ([name for name, s in zip(X.columns, signs, strict=False) if s == w] for w in (1, -1))
    return X, (truth - truth.mean()) / truth.std(), rows, mr.Monotone(*ways)


def ratio(seed):
    rng = np.random.default_rng(seed)
    X, truth, rows, monotone = problem(rng)
    if seed % 2:
        kind, metric, y = mr.Classifier, "log_loss", rng.random(len(X)) < expit(2 * truth)
    else:
        kind, metric, y = mr.Regressor, "rmse", rng.normal(truth, rng.uniform(0.3, 1))
    free, bound = (
        mr.score_model(model.fit(X[:rows], y[:rows]), X[rows:], y[rows:], coverage=None)
        for model in (kind("mlp", regularizer=r, random_state=0) for r in ("auto", monotone))
    )
    found = bound.scores[metric].value / free.scores[metric].value
    print(f"{seed:5} {rows:6,} x {X.width:2} {metric:9} {found:.3f}", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--problems", type=int, default=20)
    given = parser.parse_args()
    ratios = np.array([ratio(given.seed + k) for k in range(given.problems)])
    print(
        f"Monotone over free: {gmean(ratios):.3f} as a geometric mean, from {ratios.min():.3f} "
        f"to {ratios.max():.3f}, and over {TARGET} on {(ratios > TARGET).sum()}."
    )
    sys.exit(int(gmean(ratios) > TARGET))


if __name__ == "__main__":
    main()
