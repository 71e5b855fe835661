"""DNA splice junctions: one-hot letters, and a group lasso that keeps or drops whole positions.

Without a file, the data are simulated.
"""

import numpy as np
import polars as pl

import minrisk as mr
import simulated
from common import panels, run


def draw(sequences):
    # A table with a column for each position is joined into strings.
    X, y = sequences.select(dna=pl.concat_str(pl.exclude("junction"))), sequences["junction"]
    encoder = mr.TableEncoder(sequence="dna")
    result = mr.evaluate(mr.Classifier(regularizer=mr.GroupLasso(0.03), encoder=encoder), X, y)
    weights, accuracy = result.model.coef_, result.scores["accuracy"].value
    length = len(X["dna"][0])
    sizes = np.linalg.norm(weights.T.reshape(length, -1), axis=1)
    print(result, "\npositions kept:", *np.flatnonzero(sizes) + 1)

    figure, (positions, errors) = panels(2)
    positions.bar(np.arange(length) + 1, sizes)
    positions.set(xlabel="position", ylabel="norm of its weights")
    positions.set_title(f"The group lasso keeps {np.count_nonzero(sizes)} of {length} positions")
    mr.plots.confusion(result, errors).set_title(f"They get {accuracy:.0%} of held-out rows right")
    return figure


if __name__ == "__main__":
    table = "a table of DNA strings, or of a letter for each position, and 'junction'"
    run(draw, table=table, simulate=simulated.dna)
