"""Seconds for classifiers of hundreds of classes, against one fit by scikit-learn.

    pip install pandas && python benchmarks/many_classes.py --seed 1000 --problems 12
    python benchmarks/many_classes.py --scaling

minrisk runs at its defaults, so it tunes its strength and must prove its fit optimal. scikit-learn
fits one `LogisticRegression` at its default strength and tolerance, and a frame's encoding counts
for both. Times are CPU seconds on one thread. The log loss is that of fresh rows. The exit status
is 1 if a target is missed.
"""

import argparse
import sys
import tempfile
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

import minrisk as mr
from random_problems import Drawn

# Times that of scikit-learn, as a geometric mean.
TARGET = 3.0
FRESH_ROWS = 2000
SCALING_CLASSES, SCALING_COLUMNS = (200, 1000, 5000), 10


class ManyClasses:
    """Classes share parts of their weights, as related products or species do."""

    def __init__(self, seed):
        rng = self.rng = np.random.default_rng([seed, 2])
        storage = ["dense", "sparse", "frame"][seed % 3]
        low, high = {"dense": (10, 400), "sparse": (500, 10_000), "frame": (20, 1000)}[storage]
        classes, columns = round(self._between(100, 800)), round(self._between(low, high))
        rows = int(np.clip(classes * self._between(5, 60), 1500, 4e6 / classes))
        correlation = float(rng.choice([0, 0, 0.5, 0.9]))
        self.drawn = Drawn(
            seed, rows, columns, storage, correlation, "logistic", "l2", False, classes
        )
        self.signal, self.skew = self._between(0.5, 10), float(rng.choice([0, 0.7, 1.3]))
        # Each class is a cloud around its own centre, as with embeddings.
        self.has_clusters = seed % 6 == 3

    def _between(self, low, high):
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def data(self):
        """X and y to learn from, and fresh ones. Under a skew, many classes have a row or two."""
        rng, rows, classes = self.rng, self.drawn.rows, self.drawn.classes
        X, matrix = replace(self.drawn, rows=rows + FRESH_ROWS).table(rng)
        weights = rng.normal(size=(matrix.shape[1], classes))
        weights += rng.uniform(0, 1.5) * weights[:, rng.integers(classes // 10, size=classes)]
        if self.has_clusters:
            chances = np.arange(1.0, classes + 1) ** -self.skew
            y = rng.choice(classes, len(X), p=chances / chances.sum())
            y[:classes] = np.arange(classes)
            X = scale(X + weights.T[y] * (self.signal / weights.std() / np.sqrt(len(weights))))
            return X[:rows], y[:rows], X[rows:], y[rows:]
        scores = matrix @ weights
        scores -= scores.mean(axis=0)
        scores = scores * (self.signal / scores.std()) + rng.gumbel(size=scores.shape)
        y = np.argmax(
            scores - self.skew * max(self.signal / 2, 1) * np.log1p(range(classes)), axis=1
        )
        y[:classes] = np.arange(classes)
        return X[:rows], y[:rows], X[rows:], y[rows:]

    def theirs(self, X):
        model, plain = self.drawn.theirs(X, 1.0), LogisticRegression(max_iter=1000)
        return (
            Pipeline([*model.steps[:-1], ("plain", plain)])
            if isinstance(model, Pipeline)
            else plain
        )

    def __str__(self):
        one = self.drawn
        return (
            f"{one.seed:5} {one.storage:6} {one.rows:5} x {one.columns:<5} {one.classes:3} classes "
            f"r={one.correlation:<3} signal={self.signal:<4.1f} skew={self.skew:<3}"
        )


def seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def log_loss(model, X, y):
    return -np.log(model.predict_proba(X)[np.arange(len(y)), y]).mean()


def compare(seeds):
    """Returns whether the targets are met."""
    ratios, are_proven = [], True
    for problem in map(ManyClasses, seeds):
        X, y, *fresh = problem.data()
        models = mr.Classifier(n_jobs=1), problem.theirs(X)
        ours, theirs = (seconds(model.fit, X, y) for model in models)
        losses = " against ".join(f"{log_loss(model, *fresh):.3f}" for model in models)
        ratios.append(ours / theirs)
        are_proven &= (status := models[0].result_.status) == "optimal"
        times = f"{ours:5.2f} s against {theirs:5.2f} = {ratios[-1]:5.2f}"
        print(f"{problem}  {times}  log loss {losses}  {status}", flush=True)
    mean, over = np.exp(np.log(ratios).mean()), sum(ratio > TARGET for ratio in ratios)
    print(f"Geometric mean {mean:.2f}, worst {max(ratios):.1f}, over {TARGET:g} on {over}.")
    return are_proven and mean <= TARGET


def measure(classes, rows, folder):
    """The seconds of each task, and the peak of its allocations in bytes."""
    rng = np.random.default_rng(classes)
    y = rng.permutation(rows) % classes
    X = rng.normal(size=(classes, SCALING_COLUMNS))[y] + rng.normal(size=(rows, SCALING_COLUMNS))
    model, path = mr.Classifier(n_jobs=1), Path(folder, "model")
    tasks = {
        "fit": lambda: model.fit(X, y),
        "predict": lambda: model.predict_proba(X),
        "score": lambda: mr.score_model(model, X, y),
        "save": lambda: mr.load(mr.save(model, path) or path),
    }
    for name, task in tasks.items():
        tracemalloc.start()
        yield name, seconds(task), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert model.result_.status == "optimal"


def scaling(rows=10_000):
    """If a task is linear in the classes, its figures stay level."""
    print(f"Nanoseconds and bytes for each row and class, on {rows:,} x {SCALING_COLUMNS}.")
    with tempfile.TemporaryDirectory() as folder:
        for classes in SCALING_CLASSES:
            cells = rows * classes
            figures = (
                f"{name} {1e9 * taken / cells:5.1f} ns {peak / cells:4.1f} B"
                for name, taken, peak in measure(classes, rows, folder)
            )
            print(f"{classes:5} classes:", "   ".join(figures), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seed", type=int, default=1000, help="of the first problem")
    parser.add_argument("--problems", type=int, default=12)
    parser.add_argument("--scaling", action="store_true", help="time up to 5,000 classes instead")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        # Loads the kernels, so that no problem pays for that.
        words = sparse.random_array((400, 200), density=0.03, format="csr", rng=0)
        mr.Classifier().fit(words, np.arange(400) % 40)
        if options.scaling:
            return scaling()
        return int(not compare(range(options.seed, options.seed + options.problems)))


if __name__ == "__main__":
    sys.exit(main())
