"""Flat and sharp minima: the same network after plain steps, and after sharpness-aware ones."""

import numpy as np
from sklearn.datasets import make_moons

import minrisk as mr
from common import panels, run


def draw(quick):
    X, y = make_moons(60 if quick else 200, noise=0.3, random_state=0)
    figure, (spectrum, *slices) = panels(3)
    distances, eigenvalues = np.linspace(-0.5, 0.5, 5 if quick else 21), {}
    for (name, sam), ax in zip({"plain": 0.0, "sharpness-aware": 0.1}.items(), slices, strict=True):
        solver = mr.Adam(0.02, batch_size=200, epochs=200 if quick else 1000, sam=sam)
        model = mr.Classifier(mr.MLP((16, 16), "tanh"), solver=solver, random_state=0).fit(X, y)
        eigenvalues[name] = mr.hessian_eigenvalues(model, X, y, 5)
        print(f"{name}: loss {model.result_.objective:.3f}, sharpness {eigenvalues[name][0]:.3g}")
        mr.plots.loss_slice(mr.loss_slice(model, X, y, distances), distances, ax).set_title(name)
    mr.plots.hessian_eigenvalues(eigenvalues, spectrum)
    return figure


if __name__ == "__main__":
    run(draw)
