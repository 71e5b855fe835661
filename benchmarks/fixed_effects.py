"""Seconds for fixed effects on panels drawn at random, against pyfixest, with the same results.

    pip install pyfixest && python benchmarks/fixed_effects.py --seed 1000 --panels 20

Both get the same pandas frame, at their defaults, and are timed from there to a table of
coefficients. minrisk has `regularizer=None`. The least of a few runs counts, so both are warm. The
slopes and their errors are compared too: classical ones with `std_error`, and robust or clustered
ones with `robust_std_error`. Where pyfixest gives up or reaches the limit, its time so far counts.
The exit status is 1 if a loss is slower in the geometric mean, or if a result differs.
"""

import argparse
import signal
import sys
import time
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyfixest

import minrisk as mr

# Slopes may differ by this share of their error, and errors by this share of themselves. pyfixest
# does not count unconnected sets of levels, which changes its degrees of freedom a little.
SLOPE_TOLERANCE, ERROR_TOLERANCE = 1e-2, 5e-3
REPEATED_FOR, REPEATS = 1.0, 4
SHAPES = ["firm", "firm, year", "firm, product", "worker, firm", "worker, firm, year"]


@dataclass
class Panel:
    shape: str
    loss: str
    errors: str
    frame: pd.DataFrame
    slopes: list
    extras: dict

    @classmethod
    def of(cls, seed, max_rows):
        rng = np.random.default_rng(seed)
        rows = int(np.exp(rng.uniform(np.log(5000), np.log(max_rows))))
        shape, loss = SHAPES[seed % len(SHAPES)], ["squared", "poisson"][seed % 2]
        codes = draw_levels(rng, shape, rows)
        effects = sum(rng.normal(0, 0.5, own.max() + 1)[own] for own in codes.values())
        x = rng.normal(size=(rows, rng.choice([1, 2, 5, 10]))) + effects[:, None] / 2
        score = x @ rng.normal(0, 0.3 / np.sqrt(x.shape[1]), x.shape[1]) + effects
        frame = pd.DataFrame(x).add_prefix("x")
        slopes, extras = list(frame), {}
        frame = frame.assign(**{name: pd.Categorical(own) for name, own in codes.items()})
        if loss == "poisson":
            frame["y"] = rng.poisson(rng.gamma(4, np.exp(score + rng.uniform(-1, 2)) / 4))
        else:
            frame["y"] = score + rng.normal(size=rows) * np.exp(x[:, 0] / 4)
        errors = rng.choice(["iid", "robust", "clustered"])
        if errors == "clustered":
            extras["groups"] = codes["firm"]
        if errors != "iid" and rng.random() < 0.3:
            extras["sample_weight"] = frame["w"] = rng.lognormal(0, 0.5, rows)
        return cls(shape, loss, errors, frame, slopes, extras)

    def ours(self):
        X, y = self.frame[self.slopes + self.shape.split(", ")], self.frame["y"]
        model = mr.Regressor(loss=self.loss, regularizer=None).fit(X, y, **self.extras)
        table = mr.coefficient_table(model, X, y, robust=self.errors != "iid", **self.extras)
        assert model.result_.status in ("optimal", "no_minimizer")
        error = "std_error" if self.errors == "iid" else "robust_std_error"
        return table[1 : 1 + len(self.slopes)]["estimate", error].to_numpy()

    def theirs(self):
        formula = f"y ~ {' + '.join(self.slopes)} | {self.shape.replace(',', ' +')}"
        vcov = {"iid": "iid", "robust": "hetero", "clustered": {"CRV1": "firm"}}[self.errors]
        options = {"vcov": vcov, "weights": "w" if "w" in self.frame else None}
        if (self.loss, self.errors) == ("poisson", "iid"):
            # Its default scales the inverse information by (n - 1) / (n - k), unlike a GLM's.
            options["ssc"] = pyfixest.ssc(k_adj=False)
        fit = pyfixest.fepois if self.loss == "poisson" else pyfixest.feols
        return fit(formula, self.frame, **options).tidy()[["Estimate", "Std. Error"]].to_numpy()


def draw_levels(rng, shape, rows):
    """Levels of uneven size, so that some have one row. Workers mostly stay with their firm."""

    def uneven(levels, count):
        shares = rng.lognormal(0, rng.uniform(0, 1), levels)
        return rng.choice(levels, count, p=shares / shares.sum())

    units = int(rows / rng.uniform(4, 30))
    codes = {"firm": uneven(units, rows)}
    if "worker" in shape:
        firms = max(int(units / rng.uniform(3, 20)), 10)
        moves = rng.random(rows) < np.exp(rng.uniform(np.log(0.03), 0))
        home = uneven(firms, units)[codes["firm"]]
        codes = {"worker": codes["firm"], "firm": np.where(moves, uneven(firms, rows), home)}
    if "product" in shape:
        codes["product"] = uneven(int(units / rng.uniform(1, 5)), rows)
    if "year" in shape:
        codes["year"] = rng.integers(rng.integers(5, 31), size=rows)
    return codes


def timed(function, clock):
    times = []
    while sum(times) < REPEATED_FOR and len(times) < REPEATS:
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def limited(function, seconds):
    """The function's result, or NaN if it takes longer or pyfixest gives up."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(seconds)
    try:
        return function()
    except KeyboardInterrupt:
        if signal.alarm(0):
            raise
    except ValueError as error:
        if "Demeaning failed" not in str(error):
            raise
    finally:
        signal.alarm(0)
    return np.full((1, 2), np.nan)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1000)
    parser.add_argument("--panels", type=int, default=20)
    parser.add_argument("--max-rows", type=int, default=300_000)
    parser.add_argument("--limit", type=int, default=10, help="seconds for pyfixest")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, for a busy machine")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    clock, agree = time.process_time if arguments.cpu else time.perf_counter, True
    ratios = {"squared": [], "poisson": []}
    for seed in range(10):
        (panel := Panel.of(seed, 5001)).ours()
        if seed < 2:
            panel.theirs()
    print("seed, rows, slopes, levels, loss, errors, minrisk, pyfixest, ratio, and differences")
    for seed in range(arguments.seed, arguments.seed + arguments.panels):
        panel = Panel.of(seed, arguments.max_rows)
        ours, found = timed(panel.ours, clock)
        theirs, expected = timed(partial(limited, panel.theirs, arguments.limit), clock)
        slopes, errors = (np.abs(found - expected) / expected[:, 1:]).max(axis=0)
        agree &= bool(np.isfinite(found).all())
        agree &= not (slopes > SLOPE_TOLERANCE or errors > ERROR_TOLERANCE)
        ratios[panel.loss].append(theirs / ours)
        levels = " x ".join(str(panel.frame[name].nunique()) for name in panel.shape.split(", "))
        print(
            f"{seed} {len(panel.frame):7} {len(panel.slopes):2} {levels:>18} {panel.loss:8}"
            f"{panel.errors + ', w' * ('w' in panel.frame):13}{ours:7.3f} {theirs:7.3f} "
            f"{theirs / ours:6.2f}x {slopes:8.0e} {errors:6.0e}",
            flush=True,
        )
    means = {loss: np.exp(np.mean(np.log(own))) for loss, own in ratios.items() if own}
    for loss, mean in means.items():
        low, middle, high = np.percentile(ratios[loss], [0, 50, 100])
        print(f"{loss}: {mean:.2f}x pyfixest's speed. Median {middle:.2f}, {low:.2f} to {high:.2f}")
    print("All results agree." if agree else "Some results differ.")
    return int(min(means.values()) < 1 or not agree)


if __name__ == "__main__":
    sys.exit(main())
