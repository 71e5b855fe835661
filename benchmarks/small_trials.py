"""The rates of Firth's intervals and tests on small trials, for `stated_rates.py`.

A trial has 20 to 160 patients in two arms, up to three covariates, and few events. So it often has
separation. The default table turns to Firth's method only then, and is otherwise Wald's.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import minrisk as mr

EFFECTS = {"absent": 0.0, "weak": 0.5, "strong": 2.0}
REGULARIZERS = {"Firth()": mr.Firth(), "none": None}


def trial(rng, loss, effect):
    """The columns, the outcome, any exposure, and the true weights."""
    rows, base = rng.choice([20, 40, 80, 160]), rng.choice([-3.0, -2.0, -1.0])
    columns = {"arm": np.arange(rows) % 2, "age": rng.normal(size=rows)}
    columns |= {"marker": rng.permutation(rows) < 0.15 * rows, "dose": rng.exponential(size=rows)}
    X = pd.DataFrame(columns, dtype=float).iloc[:, : rng.integers(1, 5)]
    weights = np.append(effect * rng.choice([-1, 1]), rng.choice([0, 0.5], X.shape[1] - 1))
    scores = base + (X - X.mean()).to_numpy() @ weights
    if loss == "logistic":
        return X, rng.binomial(1, expit(scores)), {}, weights
    years = rng.uniform(0.3, 2, rows)
    return X, rng.poisson(years * np.exp(scores)), {"exposure": years}, weights


def outcomes(rng, loss, effect):
    """Each regularizer and rate, with an outcome."""
    X, y, roles, weights = trial(rng, loss, effect)
    if not y.any():  # A classifier needs both classes.
        return
    for name, regularizer in REGULARIZERS.items():
        model = mr.Classifier() if loss == "logistic" else mr.Regressor(loss=loss, intervals=False)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            model.set_params(regularizer=regularizer).fit(X, y, **roles)
        try:
            table = mr.coefficient_table(model, X, y, **roles)[1:].to_pandas()
        except ValueError as error:
            if "overdispersion" not in str(error):
                raise
            yield name, "refused", True
            continue
        yield name, "refused", False
        yield name, "separated", model.result_.status == "no_minimizer"
        yield name, "proven", model.result_.status == "optimal"
        is_held = (table.lower <= weights) & (weights <= table.upper)
        yield name, "arm held", is_held[0]
        yield from ((name, "others held", one) for one in is_held[1:])
        yield from ((name, "p < 0.05 if absent", p < 0.05) for p in table.p_value[weights == 0])


def run(seed, trials):
    """The mean of each rate, over so many trials for each loss and effect of the arm."""
    found = pd.DataFrame(
        [
            (loss, label, *outcome)
            for i, loss in enumerate(["logistic", "poisson"])
            for j, (label, effect) in enumerate(EFFECTS.items())
            for k in range(trials)
            for outcome in outcomes(np.random.default_rng([seed, i, j, k]), loss, effect)
        ],
        columns=["loss", "effect", "regularizer", "rate", "value"],
    )
    return found.pivot_table("value", ["regularizer", "loss", "effect"], "rate", sort=False)
