"""Backpropagation through one unit, and gradients that vanish in a deep sigmoid network.

The data are simulated.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import minrisk as mr
from common import run
from minrisk import autodiff as ad


def draw(seed=0):
    figure, axes = plt.subplot_mosaic("gg;ls", figsize=(10.4, 7), layout="constrained")
    w, x, b = ad.variable(0.5), ad.variable(2.0), ad.variable(-0.25)
    probability = ad.sigmoid(w * x + b)
    loss = -ad.log(probability)
    mr.plots.graph(loss, {"w": w, "x": x, "b": b, "ŷ": probability, "loss": loss}, axes["g"])
    axes["g"].set_title("Values flow forwards, and the loss's gradients ∇ flow back")

    X, y = make_moons(500, noise=0.2, random_state=seed)

    def statistics(name, activation, init="auto"):
        network, solver = mr.MLP((32,) * 8, activation, init=init), mr.SGD(0.01, epochs=1)
        model = mr.Classifier(network, solver=solver, random_state=seed).fit(X, y)
        found = mr.layer_statistics(model, X, y)
        ratio, saturated = found.gradients[0] / found.gradients[-1], found.saturated.mean()
        print(f"{name}: first gradient / last {ratio:.0e}, saturated {saturated:.2f}")
        return found

    sigmoid, relu = statistics("sigmoid", "sigmoid"), statistics("ReLU", "relu")
    large = statistics("sigmoid with large weights", "sigmoid", init=2.0)
    mr.plots.layer_gradients({"sigmoid": sigmoid, "ReLU": relu}, axes["l"])
    axes["l"].set_title(
        "Going back, the gradient vanishes\nthrough sigmoids, and not through ReLUs"
    )
    mr.plots.saturation({"large weights:": large, "usual weights:": sigmoid}, axes["s"])
    axes["s"].set_title("Large weights push the sigmoids\ninto their flat tails")
    return figure


if __name__ == "__main__":
    run(draw)
