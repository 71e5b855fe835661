"""A pattern for homework: your own layer, update rule and penalty, in one ordinary fit.

Only forward formulas are written, and the autodiff gives their gradients. The data are simulated.
"""

import numpy as np

import minrisk as mr
from common import panels, run
from minrisk import autodiff as ad
from minrisk.layers import Dense, Layer


class Wave(Layer):
    """A sine, with a phase for each unit to learn."""

    def forward(self, x, scope):
        return ad.sin(x + scope.parameter("phase", np.linspace(0, np.pi, x.shape[-1])))


class RMSProp(mr.UpdateRule):
    """Divides each gradient by the root of its recent mean square."""

    decay: float = 0.9

    def initial_state(self, theta):
        return {"square": np.zeros_like(theta)}

    def update(self, theta, gradient, state, rate, step):
        square = self.decay * state["square"] + (1 - self.decay) * gradient**2
        return theta - rate * gradient / (np.sqrt(square) + 1e-8), {"square": square}


def log_penalty(weights):
    """Steep near 0 and nearly flat beyond, so it removes small weights and spares large ones."""
    return ad.log(1 + (weights / 0.02) ** 2)


def draw(seed=0):
    X, grid = np.linspace(-3, 3, 40)[:, None], np.linspace(-3, 3, 300)[:, None]
    y = np.sin(2 * X[:, 0]) + np.random.default_rng(seed).normal(0, 0.3, 40)
    truth = np.sin(2 * grid[:, 0])

    figure, (curves, sizes) = panels(2)
    curves.plot(X, y, "k.", label="training rows")
    curves.plot(grid, truth, ":", color="black", label="truth")
    network = mr.Network([Dense(60, bias=False, init=6.0), Wave()])
    solver = RMSProp(0.03, batch_size=None, epochs=600, schedule="cosine")
    for name, penalty in {
        "no penalty": None,
        "log penalty": mr.Penalize(log_penalty, 1e-3),
    }.items():
        model = mr.Regressor(
            network, regularizer=penalty, solver=solver, encoder=None, random_state=seed
        )
        predicted = model.fit(X, y).predict(grid)
        weights = np.sort(np.abs(model.coefs_[-1][:, 0]))[::-1]
        error, used = np.mean((predicted - truth) ** 2), np.sum(weights > 0.02)
        print(f"{name}: error {error:.3f}, waves in use {used}")
        curves.plot(grid, predicted, label=name)
        sizes.plot(np.arange(1, 61), weights, ".-", label=f"{name}: {used} above 0.02")
    curves.set(
        xlabel="x", ylabel="y", ylim=(-2, 2.8), title="With the penalty, the fit follows less noise"
    )
    curves.legend(frameon=False, ncols=2, loc="upper center")
    sizes.set(
        xlabel="wave, by rank",
        ylabel="size of its output weight",
        title="It keeps few of the 60 waves",
    )
    sizes.legend(frameon=False)
    figure.suptitle("A layer, an update rule and a penalty of one's own")
    return figure


if __name__ == "__main__":
    run(draw)
