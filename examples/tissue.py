"""Benign or malignant tissue: a linear SVM, on scikit-learn's breast cancer data."""

import polars as pl
from sklearn.datasets import load_breast_cancer

import minrisk as mr
from common import panels, run


def draw(quick):
    data, rows = load_breast_cancer(), slice(150 if quick else None)
    X = pl.DataFrame(data.data[rows], data.feature_names.tolist())
    y = data.target_names[data.target[rows]]
    figure, (regions, errors) = panels(2)

    two = X["worst radius", "worst texture"]
    svm = mr.Classifier(loss="hinge", regularizer=mr.L2(0.01)).fit(two, y)
    print(f"On two columns, the fit is {svm.result_.status} to within {svm.result_.gap:.0e}.")
    mr.plots.decision_regions(svm, two, y, regions)

    result = mr.evaluate(mr.Classifier(loss="hinge"), X, y)
    print(result)
    mr.plots.confusion(result, errors).set_title("all 30 columns, held-out rows")
    return figure


if __name__ == "__main__":
    run(draw)
