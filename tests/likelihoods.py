"""A table with a target for each likelihood, and the fits of minrisk and statsmodels to it."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import minrisk as mr

PLAIN = {"regularizer": None, "tol": 1e-12}
CASES = ["squared", "logistic", "softmax", "ordinal", "poisson", "gamma", "tweedie"]
CASES += ["negative_binomial", "shares"]
INPUTS = ["arm", "age", "dose", "smoker"]


def patients(rng, rows=400):
    table = pd.DataFrame({"arm": rng.choice(["a", "b", "c"], rows), "age": rng.normal(50, 9, rows)})
    table = table.assign(dose=rng.normal(0, 0.5, rows), smoker=rng.integers(0, 2, rows))
    score = (table.age - 50) / 40 + table.dose / 5 + 0.3 * (table.arm == "b") - 0.2 * table.smoker
    years, levels = rng.uniform(0.5, 2, rows), np.digitize(rng.logistic(score), [-1, 0, 1])
    counts = rng.poisson(np.exp(score) * years)
    return table.assign(
        years=years,
        squared=rng.normal(score),
        logistic=rng.binomial(1, expit(2 * score)),
        softmax=np.minimum(levels, 2),
        ordinal=levels,
        poisson=counts,
        gamma=rng.gamma(3, np.exp(score) / 3),
        tweedie=counts * rng.gamma(4, size=rows),
        negative_binomial=rng.poisson(np.exp(1 + score) * years * rng.gamma(2, 0.5, rows)),
        shares=rng.binomial(8, expit(score)) / 8,
    )


def fitted(table, case, **options):
    """The model, its rows, its targets and any further arguments."""
    roles = {
        "poisson": {"exposure": table.years},
        "negative_binomial": {"offset": np.log(table.years)},
        "shares": {"sample_weight": np.full(len(table), 8)},
    }.get(case, {})
    kind = mr.Classifier if case in ("logistic", "softmax", "ordinal") else mr.Regressor
    loss = {"softmax": "logistic", "tweedie": mr.Tweedie(1.5)}.get(case, case)
    X, y = table[INPUTS], table[case]
    return kind(loss=loss, **PLAIN | options).fit(X, y, **roles), X, y, roles


def peer_fit(table, case, model):
    arms = pd.get_dummies(table.arm, drop_first=True, dtype=float)
    design, y, families = sm.add_constant(arms.join(table[INPUTS[1:]])), table[case], sm.families
    if case == "squared":
        return sm.OLS(y, design).fit()
    if case == "ordinal":
        peer = OrderedModel(y, design.drop(columns="const"), distr="logit")
        return peer.fit(method="bfgs", gtol=1e-7, disp=0)
    if case in ("logistic", "softmax"):
        return (sm.Logit if case == "logistic" else sm.MNLogit)(y, design).fit(disp=0)
    if case == "shares":
        return sm.GLM(y, design, families.Binomial(), var_weights=np.full(len(y), 8)).fit()
    if case in ("gamma", "tweedie"):
        family = families.Tweedie(var_power=2 if case == "gamma" else 1.5)
        return sm.GLM(y, design, family).fit(tol=1e-12)
    family = families.Poisson()
    if case == "negative_binomial":
        family = families.NegativeBinomial(alpha=model.loss_.dispersion)
    return sm.GLM(y, design, family, exposure=table.years).fit(tol=1e-12)
