"""Seconds for the README's first command, with an empty Numba cache and then with a full one.

    python benchmarks/first_fit.py
    python benchmarks/first_fit.py . ../older-checkout --rounds 3

Each checkout runs its own source on this one's table, in a new process. They take turns, and the
figures are medians. Python's bytecode is cached beforehand, as it is by an install.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[1]
COMMAND = ["-m", "minrisk", "fit", str(ROOT / "examples/penguins.csv"), "--target", "species"]


def seconds(checkout, cache, bytecode):
    """Of the wall clock, and of the processors."""
    settings = {
        "PYTHONPATH": str(checkout.resolve() / "src"),
        "NUMBA_CACHE_DIR": cache,
        "PYTHONPYCACHEPREFIX": bytecode,
        "PYTHONDONTWRITEBYTECODE": "",
    }
    with tempfile.TemporaryDirectory() as folder:
        start, before = time.perf_counter(), sum(os.times()[2:4])
        command, environment = [sys.executable, *COMMAND], os.environ | settings
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return time.perf_counter() - start, sum(os.times()[2:4]) - before


def first_and_second(checkout, bytecode):
    with tempfile.TemporaryDirectory() as cache:
        return [*seconds(checkout, cache, bytecode), *seconds(checkout, cache, bytecode)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkouts", nargs="*", type=Path, default=[ROOT])
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as bytecode:
        for checkout in given.checkouts:
            with tempfile.TemporaryDirectory() as cache:
                seconds(checkout, cache, bytecode)
        rounds = [
            [first_and_second(checkout, bytecode) for checkout in given.checkouts]
            for _ in range(given.rounds)
        ]
    for checkout, times in zip(given.checkouts, np.median(rounds, axis=0), strict=True):
        print(
            "{}: first {:.1f} s ({:.1f} of CPU), second {:.1f} s ({:.1f})".format(checkout, *times)
        )


if __name__ == "__main__":
    main()
