"""Handwritten digits: one-vs-all, softmax, a network, and the network on shifted images."""

from sklearn.datasets import load_digits

import minrisk as mr
from common import panels, run


def draw(seed=0):
    digits = load_digits()
    X, y, train, test = digits.images, digits.target, slice(1000), slice(1000, None)
    solver = mr.Adam(0.01, batch_size=50, epochs=200, schedule="cosine")
    network = {"hypothesis": mr.MLP(256), "solver": solver, "random_state": seed}
    models = {
        "one-vs-all": {"multiclass": "ova", "regularizer": mr.L2(1e-3)},
        "softmax": {"regularizer": mr.L2(1e-3)},
        "network": network,
        "network, shifted images": {**network, "regularizer": mr.ImageShift()},
    }
    figure, (bars, errors) = panels(2)
    for name, arguments in models.items():
        model = mr.Classifier(**arguments).fit(X[train], y[train])
        result = mr.score_model(model, X[test], y[test])
        error = result.scores["accuracy"].complement()
        print(f"{name}: error {error.value:.3f}")
        error_bars = [[error.value - error.low], [error.high - error.value]]
        bars.barh(name.replace(", ", ",\n"), error.value, xerr=error_bars, color="C0")
    bars.set(
        xlabel="test error, with its 95% interval", title="Shifted images give the fewest errors"
    )
    bars.xaxis.set_major_formatter("{x:.0%}")
    bars.invert_yaxis()
    mr.plots.confusion(result, errors).set_title("What the last model confuses")
    return figure


if __name__ == "__main__":
    run(draw, data="handwritten digits, from scikit-learn")
