"""DNA splice junctions: one-hot letters, and a group lasso that keeps or drops whole positions."""

import numpy as np

import minrisk as mr
from common import panels, run


def draw(path, quick):
    sequences = mr.read_table(path)
    X, y = sequences.drop("junction"), sequences["junction"]
    result = mr.evaluate(mr.Classifier(regularizer=mr.GroupLasso(0.05 if quick else 0.01)), X, y)
    model = result.model
    print(result, f"\n{model.support_.sum()} of {X.width} positions are used.")

    figure, (positions, errors) = panels(2)
    sources = [name.partition("=")[0] for name in model.encoder_.get_feature_names_out()]
    sizes = [np.linalg.norm(model.coef_[:, np.array(sources) == name]) for name in X.columns]
    positions.bar(np.arange(X.width) + 1, sizes)
    positions.set(xlabel="position", ylabel="norm of its weights")
    mr.plots.confusion(result, errors)
    return figure


if __name__ == "__main__":
    run(draw, table="the StatLog DNA table: a letter for each position, and 'junction'")
