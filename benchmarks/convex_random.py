"""Seconds for linear problems drawn at random, against scikit-learn.

    pip install pandas && python benchmarks/convex_random.py --seed 1000 --problems 60

Both get the same X, and their time includes any encoding. A given strength is solved by
scikit-learn to `tol=1e-7`, and a tuned one by its CV estimator at its defaults. minrisk runs at its
defaults, and must prove its fit optimal. A short fit is repeated and its least time counts. A fit
is stopped at the limit, and counts as having taken that long. The exit status is 1 if a target is
missed.
"""

import argparse
import multiprocessing
import sys
import time
import warnings

import numpy as np

from random_problems import Drawn

MEAN_TARGET, LEAST_TARGET = 3.0, 0.5
# Fits are repeated for this many seconds, and at most this often.
REPEATED_FOR, REPEATS = 1.0, 5


def work(is_ours, pipe):
    """For each seed: says when a fit starts, and then sends its seconds."""
    warnings.simplefilter("ignore")
    while drawn := Drawn.of(pipe.recv()):
        X, y, strength = drawn.data()
        model = drawn.ours(strength) if is_ours else drawn.theirs(X, strength)
        time.sleep(0.2)  # lets BLAS's threads stop spinning
        pipe.send(None)
        times = []
        while sum(times) < REPEATED_FOR and len(times) < REPEATS:
            start = time.perf_counter()
            model.fit(X, y)
            times.append(time.perf_counter() - start)
        pipe.send((min(times), model.result_.status if is_ours else ""))


class Contestant:
    """Has a process of its own, so that a fit can be stopped."""

    def __init__(self, is_ours):
        self.is_ours, self.process = is_ours, None

    def seconds(self, seed, limit):
        if self.process is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, other = context.Pipe()
            self.process = context.Process(target=work, args=(self.is_ours, other), daemon=True)
            self.process.start()
            other.close()
        self.pipe.send(seed)
        self.pipe.recv()
        if self.pipe.poll(limit):
            return self.pipe.recv()
        self.process.kill()
        self.process = None
        return limit, "stopped"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="that of the first problem")
    parser.add_argument("--problems", type=int, default=60)
    parser.add_argument("--limit", type=float, default=20.0, help="in seconds")
    given = parser.parse_args()
    ours, theirs, leads, proven = Contestant(True), Contestant(False), [], 0
    for seed in range(given.seed, given.seed + given.problems):
        (own, status), (other, note) = (one.seconds(seed, given.limit) for one in (ours, theirs))
        leads.append(other / own)
        proven += status == "optimal"
        figures = f"{own:8.4f} s {status:8} {other:8.4f} s {note:7} {leads[-1]:7.2f}x"
        print(Drawn.of(seed), figures, flush=True)
    mean = np.exp(np.mean(np.log(leads)))
    print(f"geometric mean {mean:.2f}x (target {MEAN_TARGET}x), least {min(leads):.2f}x ", end="")
    print(f"(target {LEAST_TARGET}x), {proven} of {len(leads)} proven optimal")
    return int(mean < MEAN_TARGET or min(leads) < LEAST_TARGET or proven < len(leads))


if __name__ == "__main__":
    sys.exit(main())
