"""Spam: the surrogates of the 0/1 loss, an L1 path, and a small filter with few false alarms.

Without a file, the data are simulated.
"""

import numpy as np

import minrisk as mr
import simulated
from common import panels, run


def draw(mails):
    X, y = mails.drop("type"), mails["type"]
    figure, (losses, weights) = panels(2)

    mr.plots.margin_losses(ax=losses).set_title("Each surrogate lies above the 0/1 loss")
    for loss in ("hinge", "squared_hinge", "logistic", "exponential", "squared"):
        model = mr.Classifier(loss=loss, regularizer=mr.L2(1e-3))
        print(f"{loss}: accuracy {mr.evaluate(model, X, y).scores['accuracy'].value:.3f}")

    strengths = np.geomspace(0.3, 0.005, 30)
    path = mr.regularization_path(mr.Classifier(regularizer=mr.L1()), X, y, strengths)
    mr.plots.regularization_path(path, weights).set_title("As L1 weakens, columns enter one by one")

    small = mr.Classifier(max_columns=15, threshold=mr.Threshold(false_positive_rate=0.01))
    print(mr.evaluate(small, X, y))
    return figure


if __name__ == "__main__":
    run(draw, table="the Spambase table, with the class in 'type'", simulate=simulated.spam)
