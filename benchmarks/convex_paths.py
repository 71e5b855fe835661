"""Seconds for paths, for tuned fits and for a tall frame of categories, against specialists.

    pip install ".[benchmark]" ipython && pip install --no-deps adelie python-glmnet
    python benchmarks/convex_paths.py --data FOLDER

Rivals run at their defaults, on the same 100 strengths, with X in the memory order that they want.
Each of minrisk's fits, and each point of its paths, must be proven optimal. Compilation is not
timed. The contestants take turns, and the median of the rounds counts. The exit status is 1 if a
target is missed.
"""

import argparse
import os
import sys
import warnings
from functools import partial
from pathlib import Path

# Importing adelie would otherwise pin the whole process, with every contestant, to one core.
os.environ["OMP_PROC_BIND"] = "FALSE"

import adelie
import glmnet
import glum
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, lasso_path
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import minrisk as mr
from convex_problems import documents, labelled, lasso
from convex_speed import seconds_of

TARGET = 2.0
TABLES = {
    "splice": "splice",
    "students": "students_dropout_and_academic_success",
    "diabetes": "Diabetes130US",
    "coupon": "in_vehicle_coupon_recommendation",
}


def path(X, y, loss, depth):
    """From the strength at which the first weight enters, down to 1/depth of it."""
    is_squared = loss == "squared"
    y = y if is_squared else 1.0 * (y > np.median(y) if len(set(y)) > 2 else y > 0)
    largest = np.abs(X.T @ (y - y.mean())).max() / len(y)
    strengths = np.geomspace(largest, largest / depth, 100)
    model = (mr.Regressor if is_squared else mr.Classifier)(regularizer=mr.L1(), encoder=None)
    by_columns = X.tocsc() if sparse.issparse(X) else np.asfortranarray(X)

    def with_adelie():
        matrix = adelie.matrix.sparse(by_columns) if sparse.issparse(X) else by_columns
        family = (adelie.glm.gaussian if is_squared else adelie.glm.binomial)(y)
        adelie.grpnet(matrix, family, lmda_path=strengths, early_exit=False, progress_bar=False)

    kind = glmnet.ElasticNet if is_squared else glmnet.LogitNet
    rival = kind(lambda_path=strengths, standardize=False, n_splits=0)
    rivals = {"adelie": with_adelie, "glmnet": partial(rival.fit, by_columns, y)}
    if is_squared:
        centred = by_columns - by_columns.mean(axis=0), y - y.mean()
        rivals["scikit-learn"] = partial(lasso_path, *centred, alphas=strengths)
    return lambda: mr.regularization_path(model, X, y, strengths).results, rivals


def tuned(X, y):
    rival = LogisticRegressionCV()
    if not sparse.issparse(X):
        numbers = list(X.select_dtypes("number"))
        scaler = make_pipeline(SimpleImputer(), StandardScaler())
        steps = (OneHotEncoder(), X.columns.drop(numbers)), (scaler, numbers)
        rival = make_pipeline(make_column_transformer(*steps), rival)
    return lambda: [mr.Classifier().fit(X, y).result_], {"scikit-learn": partial(rival.fit, X, y)}


def arena_table(folder, name):
    target = pd.read_csv(folder / "arena" / "index.csv", index_col="name").target[name]
    frame = pd.read_parquet(folder / "arena" / f"{name}.parquet")
    frame = frame[frame.pop("_fold") != 0]
    return tuned(frame.drop(columns=target), frame[target].astype(str).to_numpy())


def claims(rows=1_000_000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    score = frame.to_numpy() @ rng.normal(0, 0.2, 4)
    for levels in (1000, 100, 20, 5):
        codes, names = rng.integers(levels, size=rows), [f"level {k}" for k in range(levels)]
        frame[f"of {levels}"] = pd.Categorical.from_codes(codes, names)
        score += rng.normal(0, 0.3, levels)[codes]
    y = rng.poisson(np.exp(score)).astype(float)
    encoder = mr.TableEncoder(max_levels=1000)
    model = mr.Regressor(loss="poisson", regularizer=mr.ElasticNet(1e-4), encoder=encoder)
    rival = glum.GeneralizedLinearRegressor(family="poisson", alpha=1e-4, l1_ratio=0.5)
    return lambda: [model.fit(frame, y).result_], {"glum": partial(rival.fit, frame, y)}


def jobs(folder):
    """Each gives minrisk's fit and its rivals'. The first eight count for the mean."""
    return {
        "lasso_path": lambda: path(lasso().X, lasso().y, "squared", 20),
        "logistic_path": lambda: path(lasso().X, lasso().y, "logistic", 20),
        "spam_path": lambda: path(*labelled(folder / "spam.csv", "type"), "logistic", 1000),
        "text_path": lambda: path(*documents(), "logistic", 50),
        **{label: partial(arena_table, folder, name) for label, name in TABLES.items()},
        "text_tuned": lambda: tuned(*documents(1000, 5000)),
        "poisson_frame": claims,
    }


def race(name, ours, rivals, rounds):
    assert all(result.status == "optimal" for result in ours())
    fits = {"minrisk": ours, **rivals}
    times = np.median([[seconds_of(fit) for fit in fits.values()] for _ in range(rounds)], axis=0)
    figures = (f"{label} {seconds:.3f} s" for label, seconds in zip(fits, times, strict=True))
    lead = times[1:].min() / times[0]
    print(f"{name:14} {lead:5.2f}x  {', '.join(figures)}", flush=True)
    return lead


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(jobs(Path()))}")
    parser.add_argument("--data", type=Path, required=True, help="has spam.csv and arena/")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = jobs(given.data)
    leads = {name: race(name, *chosen[name](), given.rounds) for name in given.names or chosen}
    counted = [leads[name] for name in list(chosen)[:8] if name in leads] or [np.nan]
    mean = np.exp(np.mean(np.log(counted)))
    print(f"paths and tables: {mean:.2f}x (target {TARGET}x), least {min(counted):.2f}x")
    return int(mean < TARGET or min(counted) < 1 or leads.get("poisson_frame", TARGET) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
