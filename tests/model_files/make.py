"""Saves a model of each hypothesis in the current format, with its predictions for rows.csv.

Run it, and then cases.py, once for each new format version.
Earlier versions' files must stay as they are.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import minrisk as mr
from minrisk.io.model_file import FORMAT_VERSION

HERE = Path(__file__).parent
ROLES = {"ordinal": {"size": ["S", "M", "L"]}, "text": ["remark"], "max_levels": 2}
ROLES["splines"] = True


def answers(model, X):
    if isinstance(model, mr.Regressor):
        return np.column_stack([model.predict(X), *model.predict_interval(X, 0.8)])
    return np.column_stack([model.predict_proba(X), model.predict(X) == model.classes_[0]])


if __name__ == "__main__":
    (folder := HERE / f"v{FORMAT_VERSION}").mkdir()
    rows = mr.read_table(HERE / "rows.csv")
    X, encoder = rows.drop("price", "grade"), mr.TableEncoder(**ROLES)
    rows = rows.with_columns(good=rows["grade"] == rows["grade"][0])
    network = mr.Classifier(mr.MLP(4, "tanh"), regularizer=[mr.L2(0.01), mr.Dropout(0.1)])
    models = {
        "linear": (mr.Classifier(), "grade"),
        "network": (network.set_params(solver=mr.Adam(0.05, epochs=20)), "grade"),
        "threshold": (mr.Classifier(threshold=mr.Threshold(false_negative_cost=3)), "good"),
        "mlp": (mr.Regressor("mlp"), "price"),
    }
    for name, (model, target) in models.items():
        model.set_params(encoder=encoder, random_state=0).fit(X, rows[target])
        # Two of the ensemble's members keep the file small.
        if name == "mlp":
            model.model_ = replace(model.model_, members=model.model_.members[:2])
        mr.save(model, folder / f"{name}.minrisk")
        np.savetxt(folder / f"{name}.txt", answers(model, X))
