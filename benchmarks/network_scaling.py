"""How the time and memory of networks grow from 100,000 to 1,000,000 rows of 20 columns.

    python benchmarks/network_scaling.py

Memory is the peak that a fit allocates. The last figure is the accuracy on fresh rows.
"""

import time
import tracemalloc

import numpy as np

import minrisk as mr

MODELS = {
    '"mlp"': mr.Classifier("mlp", random_state=0),
    "MLP, 5 epochs": mr.Classifier(mr.MLP(), solver=mr.Adam(epochs=5), random_state=0),
}


def table(rows):
    rng = np.random.default_rng(rows)
    X = rng.normal(size=(rows, 20))
    return X, 2 * X[:, 0] * X[:, 1] + 2 * np.sin(3 * X[:, 2]) + rng.logistic(size=rows) > 0


def measure(model, rows):
    X, y = table(rows)
    start = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 1e6, model.score(*table(50_000))


if __name__ == "__main__":
    for name, model in MODELS.items():
        model.fit(*table(1000))
        for rows in (100_000, 1_000_000):
            seconds, megabytes, accuracy = measure(model, rows)
            print(f"{name:14} {rows:9,} rows {seconds:5.1f} s {megabytes:5.0f} MB {accuracy:.2%}")
