"""Why L1 gives zeros and L2 does not: each norm's ball against the contours of the loss.

The fit is the point where the lowest contour touches the ball. The data are simulated.
"""

import numpy as np

import minrisk as mr
from common import panels, run


def draw(seed=0):
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal([0, 0], [[1, 0.4], [0.4, 1]], 500)
    y = X @ [2.0, 0.7] + rng.normal(0, 0.5, 500)

    def fit(regularizer):
        line = mr.Linear(intercept=False)
        return mr.Regressor(line, regularizer=regularizer, encoder=None).fit(X, y).coef_

    def loss(weights):
        return np.mean((weights @ X.T - y) ** 2, axis=-1) / 2

    free, angles = fit(None), np.linspace(0, 2 * np.pi, 201)
    circle = np.array([np.cos(angles), np.sin(angles)])
    first, second = np.meshgrid(np.linspace(-1.9, 3.9, 80), np.linspace(-1.4, 2.6, 80))
    losses = loss(np.stack([first, second], axis=-1))

    figure, axes = panels(2)
    cases = [
        (mr.L1, 1, "The loss meets L1 at a corner, so a weight is 0"),
        (mr.L2, 2, "L2 has no corner, so both weights only shrink"),
    ]
    for ax, (norm, order, title) in zip(axes, cases, strict=True):
        weights = fit(norm(radius=1))
        print(f"L{order}: weights {weights[0]:.3f} and {weights[1]:.3f}")
        ax.fill(
            *circle / np.linalg.norm(circle, order, axis=0), alpha=0.35, label=f"L{order} norm ≤ 1"
        )
        levels = loss(free) + (loss(weights) - loss(free)) * np.array([1 / 9, 4 / 9, 1, 16 / 9])
        ax.contour(first, second, losses, levels, colors=["silver", "silver", "C1", "silver"])
        ax.plot(*free, "k+", markersize=10, label="least loss")
        ax.plot(*weights, "o", color="C3", label=f"fit ({weights[0]:.2f}, {weights[1]:.2f})")
        ax.axhline(0, color="black", lw=0.5)
        ax.axvline(0, color="black", lw=0.5)
        ax.set(xlabel="first weight", ylabel="second weight", title=title, aspect="equal")
        ax.legend(loc="upper left", frameon=False, handletextpad=0.3, handlelength=1)
    return figure


if __name__ == "__main__":
    run(draw)
