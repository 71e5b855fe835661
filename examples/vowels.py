"""Vowels from two formants: a network's decision regions, and its score on unseen speakers.

Without a file, the data are simulated.
"""

import matplotlib.pyplot as plt

import minrisk as mr
import simulated
from common import run


def draw(sounds):
    X, y = sounds["speaker", "f1", "f2"], sounds["vowel"]
    network = mr.Classifier(
        mr.MLP(32, "tanh"), solver=mr.Adam(0.02, 64, 100, schedule="cosine"), random_state=0
    )
    result = mr.evaluate(network, X, y, groups="speaker", folds=5)
    print(result)

    figure, ax = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    mr.plots.decision_regions(result.model, X, y, ax)
    accuracy = result.scores["accuracy"].value
    ax.set(xlabel="first formant, f1 (Hz)", ylabel="second formant, f2 (Hz)")
    ax.set_title(f"A network is {accuracy:.0%} right on speakers that it has not heard")
    return figure


if __name__ == "__main__":
    run(draw, table="a table with speaker, f1, f2 and vowel", simulate=simulated.vowels)
