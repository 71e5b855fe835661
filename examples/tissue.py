"""Benign or malignant tissue: a linear SVM, on scikit-learn's breast cancer data."""

import polars as pl
from sklearn.datasets import load_breast_cancer

import minrisk as mr
from common import panels, run


def draw():
    data = load_breast_cancer()
    X, y = pl.DataFrame(data.data, data.feature_names.tolist()), data.target_names[data.target]
    figure, (regions, errors) = panels(2, width_ratios=[3, 2])

    two = X["worst radius", "worst texture"]
    svm = mr.Classifier(loss="hinge", regularizer=mr.L2(0.01)).fit(two, y)
    print(f"On two columns, the fit is {svm.result_.status} to within {svm.result_.gap:.0e}.")
    mr.plots.decision_regions(svm, two, y, regions)
    regions.set_title(
        f"On two columns, a line gets\n{svm.score(two, y):.0%} of its training rows right"
    )

    result = mr.evaluate(mr.Classifier(loss="hinge"), X, y)
    print(result)
    accuracy = result.scores["accuracy"].value
    mr.plots.confusion(result, errors)
    errors.set_title(f"On all 30, the SVM gets\n{accuracy:.0%} of held-out rows right")
    return figure


if __name__ == "__main__":
    run(draw, data="Wisconsin breast cancer, from scikit-learn")
