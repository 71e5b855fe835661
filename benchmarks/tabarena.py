"""The default network on 38 of TabArena's tables, against the errors that TabArena publishes.

    pip install ".[benchmark]" && python benchmarks/tabarena.py [--data FOLDER] [--effort 10]

Tables and splits come from OpenML, by the task numbers in tabarena.csv. A FOLDER takes its place if
it has NAME.parquet for each table, with a column `_fold` that says which split tests each row. The
rivals' errors in tabarena.csv are TabArena's (Erickson and others, 2025), for its first split in
June 2026. The error is 1 - AUC for two classes, the log loss for more, and else the RMSE. Ratios
are geometric means, and below 1 minrisk is the better. Compilation is not timed.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

import minrisk as mr

TABLES = pd.read_csv(Path(__file__).with_suffix(".csv"), index_col="name")
RIVALS = TABLES.loc[:, "catboost":]


def from_openml(name, fold):
    """X, y, and the positions of the rows to test on."""
    import openml

    task = openml.tasks.get_task(int(TABLES.openml_task[name]))
    X, y, _, _ = task.get_dataset().get_data(target=task.target_name)
    return X, y, task.get_train_test_split_indices(fold=fold)[1]


def from_folder(name, fold, folder):
    X = pd.read_parquet(folder / f"{name}.parquet")
    folds, y = X.pop("_fold"), X.pop(TABLES.target[name])
    return X, y, np.flatnonzero(folds == fold)


def measure(task, X, y, tested, effort):
    is_tested = np.isin(np.arange(len(X)), tested)
    y = y.to_numpy(float) if task == "regression" else np.asarray(y, str)
    kind = mr.Regressor if task == "regression" else mr.Classifier
    start = time.perf_counter()
    model = kind("mlp", effort=effort, random_state=0).fit(X[~is_tested], y[~is_tested])
    seconds = time.perf_counter() - start
    return {"error": error_of(task, model, X[is_tested], y[is_tested]), "seconds": seconds}


def error_of(task, model, X, y):
    if task == "regression":
        return root_mean_squared_error(y, model.predict(X))
    if task == "binary":
        return 1 - roc_auc_score(y == model.classes_[1], model.predict_proba(X)[:, 1])
    return log_loss(y, model.predict_proba(X), labels=model.classes_)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, metavar="FOLDER")
    parser.add_argument("--effort", type=float, nargs="+", default=[1.0], help="each is run")
    parser.add_argument("--fold", type=int, default=0, help="only 0 has published errors")
    parser.add_argument("--smallest", type=int, default=len(TABLES), help="only so many tables")
    given = parser.parse_args()
    warnings.simplefilter("ignore", mr.DataWarning)
    tables = {
        name: from_folder(name, given.fold, given.data)
        if given.data
        else from_openml(name, given.fold)
        for name in TABLES.index[: given.smallest]
    }
    for name in list(tables)[:4]:
        measure(TABLES.task[name], *tables[name], 1)
    for effort in given.effort:
        found = pd.DataFrame.from_dict(
            {name: measure(TABLES.task[name], *rows, effort) for name, rows in tables.items()},
            orient="index",
        )
        ratios = RIVALS.loc[found.index].rdiv(found.error, axis=0)
        print(found.join(ratios.catboost) if given.fold == 0 else found)
        mean = np.exp(np.log(found.error).mean())
        print(f"effort {effort:g}: {found.seconds.sum():.0f} s, mean error {mean:.5g}", flush=True)
        if given.fold == 0:
            print("  over each rival's:", np.exp(np.log(ratios).mean()).round(3).to_dict())
            wins = (ratios.catboost < 1).sum()
            print(f"  below CatBoost's on {wins}, and at worst {ratios.catboost.max():.2f} of it")


if __name__ == "__main__":
    main()
