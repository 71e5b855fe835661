"""Test error and fit time of `hypothesis="mlp"`, beside the defaults of CatBoost and RealMLP.

    pip install ".[benchmark]" && python benchmarks/network_accuracy.py [--seed N] [RIVAL ...]

The error is the share of wrong labels, or the RMSE. Ratios are geometric means over the tables, and
below 1 minrisk is the better. `--seed` picks another split. Compilation is not timed.
"""

import argparse
import time

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import minrisk as mr
from accuracy_tables import tables


def minrisk(kind, train, test):
    return getattr(mr, kind)("mlp", random_state=0), train, test


def catboost(kind, train, test):
    import catboost

    train, test = filled(train, train), filled(test, train)
    categories = list(train.select_dtypes("category"))
    model = getattr(catboost, f"CatBoost{kind}")
    return model(cat_features=categories, silent=True, allow_writing_files=False), train, test


def realmlp(kind, train, test):
    import pytabkit

    model = getattr(pytabkit, f"RealMLP_TD_{kind}")(device="cpu", random_state=0, verbosity=0)
    return model, filled(train, train), filled(test, train)


def filled(rows, train):
    """The rivals need missing cells filled in, and text marked as categories."""
    numbers = train.select_dtypes(["number", "bool"]).columns
    text = rows.drop(columns=numbers).fillna("missing").astype("category")
    return rows[numbers].astype(float).fillna(train[numbers].median()).join(text)


def measure(contestant, train, test, y_train, y_test):
    classifies = y_train.dtype.kind == "U"
    model, train, test = contestant("Classifier" if classifies else "Regressor", train, test)
    start = time.perf_counter()
    model.fit(train, y_train)
    seconds, predicted = time.perf_counter() - start, np.ravel(model.predict(test))
    if not classifies:
        return {"seconds": seconds, "error": root_mean_squared_error(y_test, predicted)}
    loss = log_loss(y_test, model.predict_proba(test))
    return {"seconds": seconds, "error": np.mean(predicted != y_test), "log_loss": loss}


def main():
    rivals = {"catboost": catboost, "realmlp": realmlp}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rivals", nargs="*", default=list(rivals))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    splits = dict(tables(arguments.seed))
    for name in ("juice", "leaves", "car_seats"):
        measure(minrisk, *splits[name])
    contestants = {"minrisk": minrisk} | {name: rivals[name] for name in arguments.rivals}
    results = pd.DataFrame(
        {"table": table, "model": name, **measure(contestant, *split)}
        for table, split in splits.items()
        for name, contestant in contestants.items()
    ).pivot(index="table", columns="model")
    print(results["error"].to_string(float_format="{:.4g}".format))
    for score in ("error", "log_loss"):
        ratios = results[score].dropna().rdiv(results[score, "minrisk"].dropna(), axis=0)
        print(f"{score}, minrisk's over each:", np.exp(np.log(ratios).mean()).round(3).to_dict())
    print("seconds:", results["seconds"].sum().round(1).to_dict())


if __name__ == "__main__":
    main()
