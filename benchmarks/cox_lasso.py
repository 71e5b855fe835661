"""Seconds for Cox lassos drawn at random, singly and along a path, against adelie and glmnet.

    pip install ipython && pip install --no-deps adelie
    python benchmarks/cox_lasso.py --seed 1000 --rscript Rscript   # R with glmnet 5 or later

Rivals run at their defaults with Efron's ties, on the same strengths, with X in the memory order
that they want, and glmnet is timed within R. Each of minrisk's fits, and each point of its paths,
must be proven optimal. The least of three times counts. With `--scaling`, minrisk alone is timed
on ever more rows. The exit status is 1 if it is slower on average than the faster rival.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

# Importing adelie would otherwise pin the whole process, with every contestant, to one core.
os.environ["OMP_PROC_BIND"] = "FALSE"

import adelie
import numpy as np

import minrisk as mr

MOST_CELLS = 10_000_000
GLMNET = """
suppressMessages(library(glmnet))
read <- function(name) readBin(name, "double", file.size(name) / 8)
outcome <- matrix(read("y"), ncol = 2)
x <- matrix(read("X"), nrow(outcome))
y <- survival::Surv(outcome[, 1], outcome[, 2])
for (strengths in list(read("single"), read("path"))) cat(min(replicate(3, {
  start <- Sys.time()
  glmnet(x, y, "cox", lambda = strengths, standardize = FALSE, cox.ties = "efron")
  as.numeric(Sys.time() - start, units = "secs")
})), "")
"""


def drawn(seed, rows=None, columns=None):
    """X, the times, the events, and a description."""
    rng = np.random.default_rng(seed)
    while not rows or rows * columns > MOST_CELLS * (1 + 9 * (columns == 20)):
        rows, columns = np.exp(rng.uniform(np.log([300, 21]), np.log([100_000, 10_000]))).astype(
            int
        )
    correlation, has_ties = rng.choice([0, 0.5, 0.9]), rng.random() < 0.5
    X = rng.normal(size=(columns, rows))
    for j in range(1, columns):
        X[j] = correlation * X[j - 1] + np.sqrt(1 - correlation**2) * X[j]
    X = np.ascontiguousarray(X.T)
    score = X[:, rng.choice(columns, count := rng.integers(3, 20), False)] @ rng.normal(size=count)
    score *= rng.uniform(0.5, 1.5) / score.std()
    failure, end = rng.exponential(np.exp(-score)), rng.exponential(rng.uniform(0.3, 5), rows)
    times = np.minimum(failure, end)
    times = np.ceil(times * 50 / np.median(times)) if has_ties else times
    label = f"{seed:5} {rows:7} x {columns:<5} r={correlation:<3} {'ties' if has_ties else '':4}"
    return X, times, failure < end, label


def least_seconds(work):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def ours(X, times, events, single, path):
    def fit():
        model = mr.Survival(regularizer=mr.L1(single[0]), encoder=None)
        assert model.fit(X, times, event=events).result_.status == "optimal"

    def follow():
        model = mr.Survival(regularizer=mr.L1(), encoder=None)
        results = mr.regularization_path(model, X, times, path, event=events).results
        assert all(result.status == "optimal" for result in results)

    return least_seconds(fit), least_seconds(follow)


def with_adelie(X, times, events, *grids):
    def follow(strengths):
        family = adelie.glm.cox(0 * times, times, 1.0 * events)
        options = {"early_exit": False, "progress_bar": False, "intercept": False}
        adelie.grpnet(X, family, lmda_path=strengths, **options)

    X = np.asfortranarray(X)
    return [least_seconds(lambda grid=grid: follow(grid)) for grid in grids]


def with_glmnet(rscript, X, times, events, single, path):
    with tempfile.TemporaryDirectory() as folder:
        arrays = {"X": X.T, "y": np.array([times, events]), "single": single, "path": path}
        for name, values in arrays.items():
            Path(folder, name).write_bytes(values.tobytes())
        done = subprocess.run([rscript, "-e", GLMNET], cwd=folder, capture_output=True, check=True)
    return list(map(float, done.stdout.split()))


def strengths_for(X, times, events):
    """One, and a hundred from where the first weight enters. Wide tables stop short of overflow."""
    adelie.glm.cox(0 * times, times, 1.0 * events).gradient(0 * times, slopes := 0 * times)
    largest = np.abs(slopes @ X).max()
    path = np.geomspace(largest, largest / (10 if X.shape[1] > events.sum() else 100), 100)
    return path[[60]], path


def race(seed, rscript):
    *data, label = drawn(seed)
    data += strengths_for(*data)
    times = np.array([ours(*data), with_adelie(*data), with_glmnet(rscript, *data)])
    leads = times[1:].min(axis=0) / times[0]
    for kind, own, lead in zip(("single", "path"), times.T, leads, strict=True):
        label += f"  {kind} " + " ".join(f"{seconds:6.3f}" for seconds in own) + f" {lead:5.2f}x"
    print(label, flush=True)
    return leads


def scaling():
    for rows in (10_000, 100_000, 1_000_000):
        X, times, events, _ = drawn(1, rows, 20)
        model = mr.Survival(regularizer=mr.L1(0.01), encoder=None)
        for entry in (None, times * np.random.default_rng(0).uniform(0, 0.5, rows)):
            given = X, times, events, entry
            seconds = least_seconds(lambda given=given, model=model: model.fit(*given))
            each, late = 1e9 * seconds / (rows * np.log2(rows)), "late entry" * (entry is not None)
            print(f"{rows:9,} rows {late:10} {seconds:7.3f} s {each:5.0f} ns for each n·log2(n)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first problem")
    parser.add_argument("--problems", type=int, default=12)
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--scaling", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.scaling:
        return scaling()
    print("seconds of minrisk, adelie and glmnet, and the lead over the faster of those")
    leads = np.array([race(given.seed + k, given.rscript) for k in range(given.problems)])
    means = np.exp(np.log(leads).mean(axis=0))
    for kind, mean, least in zip(("single", "path"), means, leads.min(axis=0), strict=True):
        print(f"{kind}: geometric mean {mean:.2f}x (target 1x), least {least:.2f}x")
    return int(means.min() < 1)


if __name__ == "__main__":
    sys.exit(main())
