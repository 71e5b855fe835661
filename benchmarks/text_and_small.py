"""The defaults on tables with text, and on small or wide ones, against skrub with LightGBM.

    pip install ".[benchmark]" && python benchmarks/text_and_small.py FOLDER [--kind text]

text_and_small.csv says where each table is from. The FOLDER has NAME.parquet for each, with a
column `_fold` that deals its rows into three folds. The rival is skrub's TableVectorizer, and the
mean of five LightGBMs that each stop early on another fifth of the rows. Errors are as in
tabarena.py, and compilation is not timed.
"""

import argparse
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import skrub
from sklearn.model_selection import KFold

import minrisk as mr
from tabarena import error_of

TABLES = pd.read_csv(Path(__file__).with_suffix(".csv"), index_col="name")


class Rival:
    def __init__(self, task):
        self.kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier

    def fit(self, X, y):
        self.classes_, self.vectorizer, self.members = np.unique(y), skrub.TableVectorizer(), []
        X = self.vectorizer.fit_transform(X).to_numpy(float)
        for training, held_out in KFold(5, shuffle=True, random_state=0).split(X):
            held_out = held_out[np.isin(y[held_out], y[training]) | (y.dtype == float)]
            member = self.kind(n_estimators=2000, learning_rate=0.05, verbose=-1)
            options = {"callbacks": [lightgbm.early_stopping(50, verbose=False)]}
            member.fit(X[training], y[training], eval_set=[(X[held_out], y[held_out])], **options)
            self.members.append(member)
        return self

    def predict(self, X):
        X = self.vectorizer.transform(X).to_numpy(float)
        return np.mean([member.predict(X) for member in self.members], axis=0)

    def predict_proba(self, X):
        X = self.vectorizer.transform(X).to_numpy(float)
        total = np.zeros((len(X), len(self.classes_)))
        for member in self.members:
            total[:, self.classes_.searchsorted(member.classes_)] += member.predict_proba(X)
        return total / len(self.members)


def measure(folder, name, fold):
    X, task = pd.read_parquet(folder / f"{name}.parquet"), TABLES.task[name]
    is_tested, y = X.pop("_fold").to_numpy() == fold, X.pop(TABLES.target[name])
    y = y.to_numpy(float) if task == "regression" else np.asarray(y, str)
    kind, found = mr.Regressor if task == "regression" else mr.Classifier, {}
    models = {key: kind(key, random_state=0) for key in ("mlp", "linear")} | {"rival": Rival(task)}
    for key, model in models.items():
        start = time.perf_counter()
        model.fit(X[~is_tested], y[~is_tested])
        found["seconds", key] = time.perf_counter() - start
        found["error", key] = error_of(task, model, X[is_tested], y[is_tested])
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--kind", nargs="+", default=["text", "small"], choices=["text", "small"])
    parser.add_argument("--fold", type=int, default=0)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for kind in given.kind:
        names = TABLES.index[TABLES.kind == kind]
        measure(given.folder, names[0], given.fold)
        rows = {name: measure(given.folder, name, given.fold) for name in names}
        found = pd.DataFrame.from_dict(rows, orient="index")
        ratios = found.error[["mlp", "linear"]].div(found.error.rival, axis=0)
        print(found.to_string(), ratios.round(2), sep="\n")
        print("over the rival's:", np.exp(np.log(ratios).mean()).round(3).to_dict())
        print("seconds:", found.seconds.sum().round().to_dict(), flush=True)


if __name__ == "__main__":
    main()
