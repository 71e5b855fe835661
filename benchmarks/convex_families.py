"""Seconds and memory for Gamma and Tweedie fits with an elastic net, against glum. Linux only.

    pip install ".[benchmark]"
    python benchmarks/convex_families.py

Both take the same frame and minimise the same objective. glum runs at its default tolerance, and
the last figure says how far it ends above minrisk, in units of minrisk's "optimal" threshold. Each
of minrisk's fits, and each point of its paths, must be proven optimal. Every contestant has a
process of its own. Compilation is not timed, and memory is the peak that the fit adds. The exit
status is 1 if a target is missed.
"""

import argparse
import json
import re
import subprocess
import sys
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

TARGET, STRENGTH, POINTS = 3.0, 1e-4, 30
POWERS = {"gamma": 2.0, "tweedie": 1.5}


def claims(rows, power, seed):
    """The seed draws the numbers of levels too, and how uneven they are."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    score = frame.to_numpy() @ rng.normal(0, 0.2, 4)
    for k, levels in enumerate([1000, *rng.integers([30, 10, 2], [300, 30, 10])]):
        shares = np.arange(1, levels + 1) ** -rng.uniform(0, 1)
        codes = rng.choice(levels, rows, p=shares / shares.sum())
        frame[f"factor {k}"] = pd.Categorical.from_codes(codes, [f"l{j}" for j in range(levels)])
        score += rng.normal(0, 0.3, levels)[codes]
    counts = 1 if power == 2 else rng.poisson(0.3 * np.exp(score / 2))
    return frame, rng.gamma(2 * counts, np.exp(score * (power - 1)) / 2)


def by_minrisk(frame, y, power, strengths, lower):
    import minrisk as mr

    norm = mr.ElasticNet(strengths[-1])
    regularizer = norm if lower is None else [norm, mr.Bounds(lower)]
    encoder = mr.TableEncoder(max_levels=1000, scale=False)
    model = mr.Regressor(loss=mr.Tweedie(power), regularizer=regularizer, encoder=encoder)
    if len(strengths) == 1:
        return model.fit(frame, y).coef_, model.intercept_, [model.result_]
    path = mr.regularization_path(model, frame, y, strengths)
    return path.coefs[-1], path.intercepts[-1], path.results


def by_glum(frame, y, power, strengths, lower):
    import glum

    width = 4 + sum(len(frame[name].cat.categories) for name in frame.columns[4:])
    model = glum.GeneralizedLinearRegressor(
        family=glum.GammaDistribution() if power == 2 else glum.TweedieDistribution(power),
        link="log",
        l1_ratio=0.5,
        alpha=strengths if len(strengths) > 1 else strengths[0],
        alpha_search=len(strengths) > 1,
        lower_bounds=None if lower is None else np.full(width, lower),
    )
    return model.fit(frame, y).coef_, model.intercept_, []


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 977


def measure(name, family, job, bounds, rows, seed):
    """Runs in the contestant's process."""
    warnings.simplefilter("ignore")
    power, lower = POWERS[family], 0.0 if bounds == "bounded" else None
    strengths = np.geomspace(0.1, STRENGTH, POINTS).tolist() if job == "path" else [STRENGTH]
    fit = {"minrisk": by_minrisk, "glum": by_glum}[name]
    fit(*claims(30_000, power, int(seed)), power, strengths[-2:], lower)
    frame, y = claims(int(rows), power, int(seed))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = megabytes("VmRSS"), time.perf_counter()
    weights, intercept, results = fit(frame, y, power, strengths, lower)
    seconds, memory = time.perf_counter() - start, megabytes("VmHWM") - before
    assert all(result.status == "optimal" for result in results)

    from sklearn.metrics import mean_tweedie_deviance

    scores, first = frame.iloc[:, :4].to_numpy() @ weights[:4] + intercept, 4
    for _, column in frame.iloc[:, 4:].items():
        scores += weights[first + column.cat.codes.to_numpy(int)]
        first += len(column.cat.categories)
    means = np.exp(scores), np.full(len(y), y.mean())
    loss, null = (mean_tweedie_deviance(y, mean, power=power) / 2 for mean in means)
    objective = loss + STRENGTH * (np.abs(weights).sum() / 2 + weights @ weights / 4)
    print(json.dumps([seconds, memory, objective / (1e-6 * null)]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="such as gamma, path or bounded")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--measure", nargs=6, help=argparse.SUPPRESS)
    given, missed = parser.parse_args(), False
    if given.measure:
        return measure(*given.measure)
    for case in product(POWERS, ("fit", "path"), ("free", "bounded")):
        if not set(given.only) <= set(case):
            continue
        commands = [
            [sys.executable, __file__, "--measure", name, *case, str(given.rows), str(given.seed)]
            for name in ("minrisk", "glum")
        ]
        rounds = [
            [json.loads(subprocess.check_output(c)) for c in commands] for _ in range(given.rounds)
        ]
        ours, theirs = np.median(rounds, axis=0)
        print(
            f"{' '.join(case):21} {theirs[0] / ours[0]:5.1f}x  "
            f"minrisk {ours[0]:.2f} s, {ours[1]:.0f} MB; "
            f"glum {theirs[0]:.2f} s, {theirs[1]:.0f} MB, {theirs[2] - ours[2]:+.2g}",
            flush=True,
        )
        missed |= theirs[0] < TARGET * ours[0] or ours[1] > theirs[1]
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
