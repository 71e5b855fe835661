"""Logistic regression on 20,000,000 rows of 50 columns, which are 8 GB as float64.

    python benchmarks/streaming.py [--rows N] [--keep FOLDER]
    python benchmarks/streaming.py --networks [--rows N] [--epochs N]

It needs 17 GB of temporary disk. A pass is any read of all rows, from the Parquet files or from
their encoded copy. With --networks, it instead compares streamed networks with those in memory, on
200,000 rows, for each source and several values of `memory`. The exit status is 1 if a target is
missed.
"""

import argparse
import json
import sys
import tempfile
import time
import tracemalloc
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

import minrisk as mr
from peak_memory import measured

COLUMNS, ROWS_PER_FILE, MOST_MEGABYTES, MOST_PASSES = 50, 1_000_000, 1500, 12
MEMORIES, MOST_SLOWDOWN, MOST_ERROR_RATIO = ("100MB", "30MB", "8MB", "1MB"), 2, 1.03

# Counts the rows of every part that is loaded.
COUNTED_FIT = """
import json, sys
import polars as pl
import minrisk as mr
from minrisk.runtime.partitions import local

def counting(steps, part, position, apply_steps=local.apply_steps):
    if steps and part is not None:
        loaded.append(getattr(part, "X", part).shape[0])
    return apply_steps(steps, part, position)

loaded, local.apply_steps = [], counting
regularizer = mr.L2(1e-4) if sys.argv[2] == "given" else "auto"
result = mr.Classifier(regularizer=regularizer).fit(pl.scan_parquet(sys.argv[1]), "y").result_
print(json.dumps({"loaded": sum(loaded), "status": result.status, "gap": result.gap}))
"""


def made_table(rows, seed):
    """Correlated columns in mixed units, and labels from a logistic model."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    weights, units = fixed.normal(size=COLUMNS) / 4, 10 ** fixed.uniform(-1, 1, COLUMNS)
    X = rng.normal(size=(rows, COLUMNS)) + rng.normal(size=(rows, 1)) / 2
    return X * units, X @ weights + rng.logistic(size=rows) > 0.5


def write_files(folder, rows):
    for seed, first in enumerate(range(0, rows, ROWS_PER_FILE)):
        if not (path := folder / f"{seed:03}.parquet").exists():
            X, y = made_table(min(ROWS_PER_FILE, rows - first), seed)
            pl.DataFrame(X).with_columns(y=y).write_parquet(path)


def main(folder, rows, model):
    write_files(folder, rows)
    met = True
    for strength in ("given", "tuned"):
        seconds, peak, output = measured(folder, strength, code=COUNTED_FIT)
        fit = json.loads(output)
        passes = fit["loaded"] / rows
        print(
            f"LazyFrame, L2 {strength}: {seconds:5.1f} s, {peak:5.0f} MB, {passes:4.1f} passes, "
            f"{fit['status']} with a gap of {fit['gap']:.0e}",
            flush=True,
        )
        met &= peak < MOST_MEGABYTES and passes <= MOST_PASSES and fit["status"] == "optimal"
    for label, options in {"no scores": ["--holdout", 0], "scores and a refit": []}.items():
        command = ["fit", folder, "--target", "y", "--hypothesis", "linear", "-o", model, "--json"]
        seconds, peak, output = measured(*command, *options)
        status = json.loads(output)["status"]
        print(f"minrisk fit, {label}: {seconds:5.1f} s, {peak:5.0f} MB, {status}", flush=True)
        met &= peak < MOST_MEGABYTES
    return int(not met)


def nonlinear_table(rows, seed):
    """Sorted by its target, which a streamed fit has to undo."""
    rng = np.random.default_rng(seed)
    X, site = rng.normal(size=(rows, 20)), rng.integers(5, size=rows)
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + site / 3 + rng.normal(size=rows) / 2
    return pl.DataFrame(X).with_columns(site=np.array([*"abcde"])[site], y=y).sort("y")


def compare_networks(folder, rows, epochs):
    table, new, met = nonlinear_table(rows, 0), nonlinear_table(20_000, 1), True
    table.write_parquet(folder / "t.parquet")
    table.write_csv(folder / "t.csv", float_precision=5)
    networks = {
        "MLP": {"hypothesis": mr.MLP((64, 64)), "solver": mr.Adam(epochs=epochs)},
        # With a stated regularizer there is no search in memory, so both fits train the same.
        "'mlp'": {"hypothesis": "mlp", "regularizer": None, "effort": 0.1},
    }

    def fit(source, pieces, memory):
        options = pieces | {"memory": memory, "random_state": 0, "n_jobs": 1}
        if source == "LazyFrame":
            return mr.Regressor(**options).fit(table.lazy(), "y")
        return mr.fit_file(folder / f"t.{source}", "y", holdout=0, interval=0, **options).model

    def timed(*arguments):
        start = time.process_time()
        model = fit(*arguments)
        return time.process_time() - start, 1 - model.score(new.drop("y"), new["y"])

    for pieces, memory in product(networks.values(), (None, "1kB")):  # loads the kernels
        mr.Regressor(**pieces, max_iter=1, memory=memory).fit(table.sample(4000).lazy(), "y")
    print("CPU time and error, over those in memory")
    for (name, pieces), source in product(networks.items(), ("LazyFrame", "parquet", "csv")):
        seconds, error = timed(source, pieces, "100GB")
        print(f"{name:6} {source:10} {seconds:4.1f} s", end="", flush=True)
        for memory in MEMORIES:
            slowdown, error_ratio = np.divide(timed(source, pieces, memory), (seconds, error))
            print(f" | {memory} {slowdown:.2f}x, {error_ratio:.3f}", end="", flush=True)
            met &= slowdown <= MOST_SLOWDOWN and error_ratio <= MOST_ERROR_RATIO
        print()
    for memory in ("100GB", *MEMORIES):
        tracemalloc.start()
        fit("LazyFrame", networks["MLP"] | {"solver": mr.Adam(epochs=1)}, memory)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"memory={memory}: Python and NumPy hold at most {peak:.1f} MB")
        tracemalloc.stop()
    return int(not met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int)
    parser.add_argument("--keep", type=Path, help="a folder to keep the table in, for another run")
    parser.add_argument("--networks", action="store_true")
    parser.add_argument("--epochs", type=int, default=10, help="of the stated network")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if arguments.networks:
            sys.exit(compare_networks(Path(name), arguments.rows or 200_000, arguments.epochs))
        (files := arguments.keep or Path(name, "table")).mkdir(exist_ok=True)
        sys.exit(main(files, arguments.rows or 20_000_000, Path(name, "model")))
