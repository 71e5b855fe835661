"""Marginal effects, bands and joint tests under further likelihoods, for `stated_rates.py`.

A table has a number that may act, and a category of 3 or 12 uneven levels that does not. Half of
the tables have 25 groups. "few events" is logistic on some dozens of rows, often with separation.
"""

import warnings

import numpy as np
import pandas as pd
from scipy import special, stats

import minrisk as mr

SIGNALS = {"absent": 0.0, "weak": 0.2, "strong": 1.0}
LOSSES = ["softmax", "ordinal", "negative_binomial", "tweedie", "few events"]
GROUPS = 25


def means(loss, scores):
    """Of the target, or of each class's indicator."""
    scores = scores[:, None]
    if loss == "softmax":
        return special.softmax(scores * [0, 1, -0.5] + [0, -0.5, 0.3], axis=1)
    if loss == "ordinal":
        return np.diff(special.expit([-1, 0, 1.5] - scores), prepend=0, append=1)
    return special.expit(scores - 2) if loss == "few events" else np.exp(0.5 + scores / 2)


def targets(loss, expected, quantiles, rng):
    if loss in ("softmax", "ordinal"):
        return (expected.cumsum(axis=1) < quantiles[:, None]).sum(axis=1)
    if loss == "few events":
        return 1 * (quantiles < expected[:, 0])
    if loss == "negative_binomial":
        return stats.nbinom.ppf(quantiles, 2, 2 / (2 + expected[:, 0]))
    # A Poisson number of exponential amounts has a variance that goes with the mean to the 1.5.
    roots = np.sqrt(expected[:, 0])
    return rng.gamma(stats.poisson.ppf(quantiles, roots), roots)


def outcomes(rng, loss, signal):
    is_small = loss == "few events"
    rows = rng.choice([40, 80, 160] if is_small else [300, 1000])
    groups, share = rng.integers(GROUPS, size=rows), 0 if is_small else rng.choice([0, 0.4])
    own, common = rng.normal(size=(3, rows)), rng.normal(size=(3, GROUPS))[:, groups]
    x, other, noise = np.sqrt(1 - share) * own + np.sqrt(share) * common
    count = 3 if is_small else rng.choice([3, 12])
    levels = (count * special.ndtr(other) ** 1.5).astype(int)
    X, roles = (
        pd.DataFrame({"x": x, "kind": levels.astype(str)}),
        {"groups": groups} if share else {},
    )
    y = targets(loss, means(loss, signal * x), special.ndtr(noise), rng)
    if not y.any():
        return
    options = {"regularizer": None, "encoder": mr.TableEncoder(nominal="kind", drop_reference=True)}
    if loss in ("negative_binomial", "tweedie"):
        model = mr.Regressor(loss=mr.Tweedie(1.5) if loss == "tweedie" else loss, **options)
    else:
        model = mr.Classifier(loss="ordinal" if loss == "ordinal" else "logistic", **options)
    model.fit(X, y, **roles)

    def margin(values):
        return means(loss, signal * values).mean(axis=0)

    found = mr.marginal_effects(model, X, y, **roles).to_pandas()
    truths = np.zeros(len(found))
    truths[found.term == "x"] = (margin(x + 1e-4) - margin(x - 1e-4)) / 2e-4
    is_held = ((found.lower <= truths) & (truths <= found.upper))[found.lower.notna()]
    yield from is_held.groupby(found.column.map({"x": "slopes", "kind": "levels"})).mean().items()
    effect = mr.column_effect(model, X, "x", y=y, **roles)
    truths = np.array([margin(np.array([at])) for at in effect.values])
    lower, upper = (end[:, -truths.shape[1] :] for end in (effect.band.lower, effect.band.upper))
    if (is_known := np.isfinite(lower)).any():
        yield "bands", ((lower <= truths) & (truths <= upper))[is_known].mean()
    try:
        yield "p < 0.05 if absent", mr.joint_test(model, X, y, "kind", **roles).p_value < 0.05
        yield "refused", False
    except ValueError:  # For separation, or too few groups.
        yield "refused", True


def run(seed, tables):
    """The mean of each rate, over so many tables for each loss and signal."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        found = [
            (loss, label, *outcome)
            for i, loss in enumerate(LOSSES)
            for j, (label, signal) in enumerate(SIGNALS.items())
            for k in range(tables)
            for outcome in outcomes(np.random.default_rng([seed, i, j, k]), loss, signal)
        ]
    found = pd.DataFrame(found, columns=["loss", "signal", "rate", "value"]).astype(
        {"value": float}
    )
    by = (found.pivot_table("value", key, "rate", sort=False) for key in ("loss", "signal"))
    return pd.concat(by)
