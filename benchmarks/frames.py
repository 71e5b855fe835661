"""Milliseconds that a fit spends outside its solver, and that one row takes to predict.

    python benchmarks/frames.py

Each figure is the least processor time of several rounds. scikit-learn's whole `Ridge` fit to the
small array is the yardstick.
"""

import time
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
from scipy import sparse
from sklearn.linear_model import Ridge

import minrisk as mr
from minrisk.fitting.setup import Setup


def with_categories(rng, rows, numbers, levels):
    frame = pd.DataFrame(rng.normal(size=(rows, numbers))).add_prefix("gene ")
    for j, count in enumerate(levels):
        names = [f"level {k}" for k in range(count)]
        frame[f"category {j}"] = pd.Categorical.from_codes(rng.integers(count, size=rows), names)
    return frame


def tables():
    rng = np.random.default_rng(0)
    for rows, columns in ((500, 20), (64, 6830), (1000, 20_000), (1_000_000, 10)):
        frame = with_categories(rng, rows, columns, [])
        shape = f"{rows:,} x {columns:,}"
        yield shape, "array", np.ascontiguousarray(frame)
        yield shape, "pandas", frame
        yield shape, "polars", pl.from_pandas(frame)
    for rows, numbers, levels in ((500, 15, [4] * 5), (1_000_000, 4, [1000, 100, 20, 5])):
        frame = with_categories(rng, rows, numbers, levels)
        shape = f"{rows:,} x {numbers} + {len(levels)} categories"
        strings = frame.astype(dict.fromkeys(frame.columns[numbers:], str))
        for name, one in (("", frame), (", strings", strings)):
            yield shape, f"pandas{name}", one
            yield shape, f"polars{name}", pl.from_pandas(one)
    yield "200 x 1,048,576", "sparse", sparse.random_array((200, 2**20), density=2e-5).tocsr()


def milliseconds(work):
    times = []
    while len(times) < 3 or sum(times) < 0.3:
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def outside_the_solver(model, X, y):
    """Later fits are handed the first one's solution."""
    found = []

    def solve_once(setup, solve):
        found[:] = found or [solve()]
        return found[0]

    with mock.patch.object(Setup, "interruptibly", solve_once):
        model.fit(X, y)
        return milliseconds(partial(model.fit, X, y))


def main():
    rng = np.random.default_rng(1)
    ridge = partial(Ridge().fit, rng.normal(size=(500, 20)), rng.normal(size=500))
    print(f"scikit-learn's Ridge at 500 x 20: {milliseconds(ridge):.2f}")
    for shape, kind, X in tables():
        model = mr.Regressor(regularizer=mr.L2(1.0), encoder=mr.TableEncoder(max_levels=1000))
        fit = outside_the_solver(model, X, rng.normal(size=X.shape[0]))
        row = milliseconds(partial(model.predict, X[:1]))
        print(f"{shape:30} {kind:16} fit {fit:8.2f}   one row {row:6.2f}", flush=True)


if __name__ == "__main__":
    main()
