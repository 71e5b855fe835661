"""Backpropagation through one unit, and gradients that vanish in a deep sigmoid network."""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

import minrisk as mr
from common import run
from minrisk import autodiff as ad


def draw():
    figure, axes = plt.subplot_mosaic("gg;ls", figsize=(9, 6), layout="constrained")
    w, x, b = ad.variable(0.5), ad.variable(2.0), ad.variable(-0.25)
    probability = ad.sigmoid(w * x + b)
    loss = -ad.log(probability)
    mr.plots.graph(loss, {"w": w, "x": x, "b": b, "ŷ": probability, "loss": loss}, axes["g"])

    X, y = make_moons(500, noise=0.2, random_state=0)
    statistics = {}
    for activation in ("sigmoid", "relu"):
        network = mr.MLP((16,) * 8, activation)
        model = mr.Classifier(network, solver=mr.SGD(0.01, epochs=2), random_state=0).fit(X, y)
        statistics[activation] = mr.layer_statistics(model, X, y)
        print(
            f"{activation}: the first layer's gradient is {statistics[activation].gradients[0]:.0e}"
        )
    mr.plots.layer_gradients(statistics, axes["l"])
    mr.plots.saturation(statistics, axes["s"])
    return figure


if __name__ == "__main__":
    run(draw)
