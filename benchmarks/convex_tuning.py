"""What a tuned linear fit costs, in single fits at its strength and in copies of X.

    pip install pandas && python benchmarks/convex_tuning.py --seed 1000 --problems 52

The first problems have fixed shapes, and data from the seed. The others are drawn at random, from
every convex loss, norm and storage, with and without bounds. Every fit runs at its defaults, must
prove itself optimal, and counts with its least time of three. The exit status is 1 if a target is
missed.
"""

import argparse
import sys
import time
import tracemalloc
import warnings
from dataclasses import replace

import numpy as np

from random_problems import Drawn

FITS_TARGET, COPIES_TARGET = 6.0, 3.0
# Rows, columns, loss, norm, classes, and whether there are bounds.
FIXED = [
    (8000, 30, "hinge", "l2", 2, False),
    (8000, 30, "quantile", "l2", 0, False),
    (8000, 30, "absolute", "l1", 0, False),
    (8000, 30, "fan", "l2", 0, False),
    (8000, 30, "ordinal", "l2", 5, False),
    (8000, 30, "negative_binomial", "l2", 0, False),
    (400, 10, "quantile", "l2", 0, True),
    (1500, 150, "logistic", "l1", 8, False),
]
# Rows, columns, and the correlation of neighbouring columns.
LASSOS = [(5000, 2000, 0.0), (4000, 1000, 0.9), (8000, 500, 0.5), (500, 5000, 0.0)]


def seconds(model, X, y):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    assert model.result_.status == "optimal"
    return min(times)


def in_single_fits(problems):
    """Prints each ratio, and returns their geometric mean."""
    ratios = []
    for drawn in problems:
        X, y, _ = drawn.data()
        tuned = seconds(model := drawn.ours(None), X, y)
        single = seconds(replace(drawn, tuned=False).ours(model.validation_.chosen), X, y)
        ratios.append(tuned / single)
        print(drawn, f"{tuned:8.3f} s {single:8.3f} s {ratios[-1]:6.1f} fits", flush=True)
    mean = float(np.exp(np.mean(np.log(ratios))))
    print(f"geometric mean {mean:.1f} fits (target {FITS_TARGET}), most {max(ratios):.1f}\n")
    return mean


def copies(drawn):
    X, y, _ = drawn.data()
    model = drawn.ours(None).fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1] / X.nbytes
    tracemalloc.stop()
    print(drawn, f"{peak:5.2f} copies of X (target {COPIES_TARGET})", flush=True)
    return peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first problem")
    parser.add_argument("--problems", type=int, default=52)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    fixed = in_single_fits(
        Drawn(given.seed + k, rows, columns, "dense", 0.0, loss, norm, True, *others)
        for k, (rows, columns, loss, norm, *others) in enumerate(FIXED)
    )
    drawn = in_single_fits(map(Drawn.of_any_loss, range(given.seed, given.seed + given.problems)))
    most = max(
        copies(Drawn(given.seed + k, rows, columns, "dense", correlation, "squared", "l1", True, 0))
        for k, (rows, columns, correlation) in enumerate(LASSOS)
    )
    return int(max(fixed, drawn) > FITS_TARGET or most > COPIES_TARGET)


if __name__ == "__main__":
    sys.exit(main())
