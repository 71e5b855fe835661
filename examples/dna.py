"""DNA splice junctions: one-hot letters, and a group lasso that keeps or drops whole positions.

Without a file, the data are simulated.
"""

import numpy as np

import minrisk as mr
import simulated
from common import panels, run


def draw(sequences):
    X, y = sequences.drop("junction"), sequences["junction"]
    result = mr.evaluate(mr.Classifier(regularizer=mr.GroupLasso(0.03)), X, y)
    model, accuracy = result.model, result.scores["accuracy"].value
    print(result, "\npositions kept:", *np.flatnonzero(model.support_) + 1)

    figure, (positions, errors) = panels(2)
    sources = [name.partition("=")[0] for name in model.encoder_.get_feature_names_out()]
    sizes = [np.linalg.norm(model.coef_[:, np.array(sources) == name]) for name in X.columns]
    positions.bar(np.arange(X.width) + 1, sizes)
    positions.set(xlabel="position", ylabel="norm of its weights")
    positions.set_title(f"The group lasso keeps {model.support_.sum()} of {X.width} positions")
    mr.plots.confusion(result, errors).set_title(f"They get {accuracy:.0%} of held-out rows right")
    return figure


if __name__ == "__main__":
    table = "the StatLog DNA table: a letter for each position, and 'junction'"
    run(draw, table=table, simulate=simulated.dna)
