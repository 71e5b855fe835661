"""How time and memory grow from 100,000 to 1,000,000 rows of 50 columns.

    python benchmarks/convex_scaling.py

Memory is the peak that a fit allocates, as a share of X's size. Time is the best of three fits.
"""

import timeit
import tracemalloc

import numpy as np

import minrisk as mr

MODELS = {
    "ridge": mr.Regressor(regularizer=mr.L2(1e-3)),
    "lasso": mr.Regressor(regularizer=mr.L1(1e-2)),
    "quantile": mr.Regressor(loss=mr.Quantile(0.9), regularizer=None),
    "logistic + L1": mr.Classifier(regularizer=mr.L1(1e-3)),
    "hinge + L2": mr.Classifier(loss="hinge", regularizer=mr.L2(1e-3)),
}


def measure(model, rows):
    rng = np.random.default_rng(0)
    weights, X = rng.normal(size=50) / 4, rng.normal(size=(rows, 50))
    y = X @ weights + rng.logistic(size=rows)
    y = y > 0 if isinstance(model, mr.Classifier) else y
    seconds = min(timeit.repeat(lambda: model.fit(X, y), number=1, repeat=3))
    tracemalloc.start()
    assert model.fit(X, y).result_.status == "optimal"
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / X.nbytes


if __name__ == "__main__":
    for name, model in MODELS.items():
        for encoder in (None, "auto"):
            model.set_params(encoder=encoder)
            small, large = measure(model, 100_000), measure(model, 1_000_000)
            print(
                f"{name:14} encoder={encoder!s:5} {small[0]:5.2f} s -> {large[0]:5.2f} s "
                f"({large[0] / small[0]:4.1f}x)   memory {small[1]:.2f} -> {large[1]:.2f} of X",
                flush=True,
            )
