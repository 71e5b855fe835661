"""Seconds to a convex optimum, against the fastest specialist for each problem.

    pip install ".[benchmark]" && python benchmarks/convex_speed.py --data FOLDER

minrisk runs at its default `tol`, and its time includes the proof. Each rival solves the same
objective at the loosest tolerance, in half decades, that brings it as close to the optimum as
minrisk's "optimal" asks. Compilation is not timed. The contestants take turns, and the median of
the rounds counts. The exit status is 1 if a target is missed.
"""

import argparse
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from convex_problems import problems
from convex_rivals import RIVALS

TARGET = 3.0
TOLERANCES = 10.0 ** np.arange(1, -12, -0.5)


def seconds_of(fit):
    time.sleep(0.3)  # lets the last contestant's threads stop spinning
    start = time.perf_counter()
    fit()
    return time.perf_counter() - start


def loosest_tolerance(rival, problem, threshold):
    for tol in TOLERANCES:
        if problem.objective(*rival(problem, tol)) <= threshold:
            return tol
    return None


def race(name, problem, rounds):
    """minrisk's lead over the fastest rival."""
    best = problem.model(tol=1e-9).fit(problem.X, problem.y)
    threshold = problem.objective(best.coef_, best.intercept_) + 1e-6 * problem.null()
    model = problem.model().fit(problem.X, problem.y)
    assert model.result_.status == "optimal"
    assert problem.objective(model.coef_, model.intercept_) <= threshold

    print(f"\n{name}, {problem.X.shape[0]:,} x {problem.X.shape[1]:,}", flush=True)
    fits = {"minrisk": partial(model.fit, problem.X, problem.y)}
    for label, rival in RIVALS[name].items():
        if tol := loosest_tolerance(rival, problem, threshold):
            fits[f"{label}, tol {tol:.0e}"] = partial(rival, problem, tol)
        else:
            print(f"  {label} does not get close enough at any tolerance")
    times = np.median([[seconds_of(fit) for fit in fits.values()] for _ in range(rounds)], axis=0)
    for label, seconds in zip(fits, times, strict=True):
        print(f"  {label:42} {seconds:7.3f} s  {seconds / times[0]:6.2f}x", flush=True)
    return times[1:].min() / times[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(RIVALS)}")
    parser.add_argument("--data", type=Path, help="a folder with letter.csv and spam.csv")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Rivals complain of the loose tolerances.
    chosen = problems(arguments.data)
    leads = [race(name, chosen[name](), arguments.rounds) for name in arguments.names or chosen]
    mean = np.exp(np.mean(np.log(leads)))
    print(f"\nover {len(leads)} problems: {mean:.2f}x (target {TARGET}x), least {min(leads):.2f}x")
    return int(mean < TARGET or min(leads) < 1)


if __name__ == "__main__":
    sys.exit(main())
