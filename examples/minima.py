"""Flat and sharp minima: one network, from one start, after plain and sharpness-aware steps.

Both runs fit the training rows. The data are simulated.
"""

import numpy as np

import minrisk as mr
from common import panels, run


def draw(seed=0):
    X = np.random.default_rng(seed).normal(size=(30, 5))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2
    figure, (*slices, spectrum) = panels(3)
    distances, eigenvalues = np.linspace(-0.4, 0.4, 25), {}
    levels = [0.02, 0.05, 0.1, 0.2, 0.5, 1, 2]
    # Large first weights put the start among sharp minima.
    network = mr.MLP((32, 32), "silu", init=0.6)
    for ax, (name, sam) in zip(slices, {"plain": 0.0, "sharpness-aware": 0.1}.items(), strict=True):
        solver = mr.Adam(0.03, batch_size=30, epochs=2000, schedule="cosine", sam=sam)
        model = mr.Regressor(network, solver=solver, encoder=None, random_state=seed).fit(X, y)
        eigenvalues[name] = mr.hessian_eigenvalues(model, X, y, 5)
        loss, sharpness = model.result_.objective, eigenvalues[name][0]
        print(f"{name}: loss {loss:.4f}, sharpness {sharpness:.1f}")
        mr.plots.loss_slice(mr.loss_slice(model, X, y, distances), distances, ax, levels=levels)
        ax.set_title(f"{name} steps: loss {loss:.3f}, sharpness {sharpness:.1f}")
    mr.plots.hessian_eigenvalues(eigenvalues, spectrum).set_title("The five greatest curvatures")
    figure.suptitle("Both minima fit the rows, but sharpness-aware steps find a far flatter one")
    return figure


if __name__ == "__main__":
    run(draw)
