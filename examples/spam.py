"""Spam: the surrogates of the 0/1 loss, an L1 path, and a small filter with few false alarms.

It starts from the e-mails as they are. Without a file, they are simulated.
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

    # The path is easier to read with whole words, and without their pairs and pieces.
    lasso = mr.Classifier(regularizer=mr.L1(), encoder=mr.TableEncoder(tfidf=False))
    path = mr.regularization_path(lasso, X, y, np.geomspace(0.3, 0.005, 30))
    mr.plots.regularization_path(path, weights).set_title("As L1 weakens, weights enter one by one")

    small = mr.Classifier(max_columns=15, threshold=mr.Threshold(false_positive_rate=0.01))
    print(mr.evaluate(small, X, y))
    return figure


if __name__ == "__main__":
    table = "a table of e-mails, or Spambase's word frequencies, with the class in 'type'"
    run(draw, table=table, simulate=simulated.spam)
