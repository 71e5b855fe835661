"""Vowels from two formants: a network's decision regions, and its score on unseen speakers."""

import matplotlib.pyplot as plt

import minrisk as mr
from common import run


def draw(path, quick):
    sounds = mr.read_table(path)
    X, y = sounds["speaker", "f1", "f2"], sounds["vowel"]
    network = mr.Classifier("mlp", max_iter=10 if quick else None, random_state=0)
    result = mr.evaluate(network, X, y, groups="speaker", folds=2 if quick else 5)
    print(result)

    figure, ax = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    mr.plots.decision_regions(result.model, X, y, ax)
    ax.set_title(f"{result.scores['accuracy'].value:.0%} right on speakers that it has not heard")
    return figure


if __name__ == "__main__":
    run(draw, table="a table with speaker, f1, f2 and vowel")
