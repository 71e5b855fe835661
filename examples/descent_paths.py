"""The paths of GD, momentum, SGD and Adam on two weights, watched through a callback.

The two columns are correlated and differ in scale, so the loss is a narrow valley. The rates are
chosen to show how each method moves, and not to rank them. The data are simulated.
"""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np

import minrisk as mr
from common import run

ROWS, STEPS = 200, 50
SOLVERS = {
    "GD": (mr.GD(0.2, STEPS), "zigzags across the valley, then creeps"),
    "Momentum": (mr.GD(0.04, STEPS, momentum=0.8), "gathers speed, and overshoots"),
    "SGD": (mr.SGD(0.08, ROWS // STEPS, epochs=1), "wanders, on four rows a step"),
    "Adam": (mr.Adam(0.4, ROWS, STEPS), "first moves both weights equally far"),
}


def draw(seed=0):
    rng = np.random.default_rng(seed)
    # Orthonormal columns, mixed so that the Hessian has the eigenvalues 0.25 and 9.
    X = np.linalg.qr(rng.normal(size=(ROWS, 2)))[0] * ROWS**0.5 @ [[0.48, 0.14], [-0.84, 2.88]]
    y = X @ [4, 2.8] + rng.normal(size=ROWS)

    def fit(solver):
        line = mr.Linear(intercept=False)
        return mr.Regressor(
            line, regularizer=None, solver=solver, encoder=None, random_state=seed
        ).fit(X, y)

    def loss(weights):
        return np.mean((weights @ X.T - y) ** 2, axis=-1) / 2

    best = fit("normal").coef_
    first, second = np.meshgrid(np.linspace(-2.5, 6.5, 80), np.linspace(-0.5, 5, 80))
    excess = loss(np.stack([first, second], axis=-1)) - loss(best)

    figure, axes = plt.subplots(
        2, 2, figsize=(10, 6.6), sharex=True, sharey=True, layout="constrained"
    )
    for ax, (name, (solver, habit)) in zip(axes.flat, SOLVERS.items(), strict=True):
        steps = []
        fit(replace(solver, callback=steps.append))
        path = np.array([step.parameters["weights_0"][:, 0] for step in steps])
        distance = np.linalg.norm(path[-1] - best)
        print(f"{name}: after {len(path)} steps, {distance:.2f} from the optimum")

        ax.contour(
            first, second, excess, 0.03 * 3.0 ** np.arange(8), colors="silver", linewidths=0.8
        )
        ax.plot(*path.T, "o-", markersize=3, lw=1, label=f"{STEPS} steps from (0, 0)")
        ax.plot(*best, "*", color="C3", markersize=13, label="least loss")
        ax.set(xlabel="first weight", ylabel="second weight", title=f"{name} {habit}")
        ax.label_outer()
    axes[0, 0].legend(loc="lower right")
    return figure


if __name__ == "__main__":
    run(draw)
