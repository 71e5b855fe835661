"""Rows per second through `fit`, against scikit-learn, eager PyTorch and JAX with a jitted scan.

    pip install ".[benchmark]" && python benchmarks/network_speed.py

All train the same ReLU layers on the same float32 rows, shuffled each epoch, with Adam at a rate of
0.001 and the softmax loss (the logistic loss for scikit-learn's two classes). Compilation is not
timed. The contestants take turns, and the median of the rounds counts. The exit status is 1 if a
target is missed.
"""

import argparse
import sys
import time
import warnings
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import minrisk as mr

# layers, batch size, rows, epochs
CASES = [
    ((16, 64, 64, 26), 32, 16_384, 10),
    ((57, 256, 256, 256, 2), 256, 16_384, 10),
    ((784, 256, 128, 10), 128, 16_384, 10),
]
TARGETS = {"scikit-learn": 4.0, "pytorch": 3.0, "jax": 1.3}
RATE = 1e-3


def with_minrisk(layers, batch, epochs):
    def fit(X, y):
        model = mr.Classifier(
            mr.MLP(layers[1:-1]), "softmax", None, mr.Adam(RATE, batch, epochs), encoder=None
        )
        return model.set_params(random_state=0).fit(X, y).predict

    return fit


def with_scikit_learn(layers, batch, epochs):
    def fit(X, y):
        model = MLPClassifier(
            layers[1:-1],
            alpha=0.0,
            batch_size=batch,
            learning_rate_init=RATE,
            max_iter=epochs,
            n_iter_no_change=epochs,
            random_state=0,
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(X, y).predict

    return fit


def with_pytorch(layers, batch, epochs):
    def fit(X, y):
        torch.manual_seed(0)
        X, y = torch.from_numpy(X), torch.from_numpy(y)
        steps = [(torch.nn.Linear(*shape), torch.nn.ReLU()) for shape in pairwise(layers)]
        network = torch.nn.Sequential(*[module for step in steps for module in step][:-1])
        optimiser = torch.optim.Adam(network.parameters(), RATE, fused=True)
        for _ in range(epochs):
            for rows in torch.randperm(len(X)).split(batch):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(X[rows]), y[rows]).backward()
                optimiser.step()
        return lambda X: network(torch.from_numpy(X)).argmax(dim=1).numpy()

    return fit


def with_jax(layers, batch, epochs):
    optimiser = optax.adam(RATE)

    def scores(parameters, x):
        for weights, bias in parameters[:-1]:
            x = jax.nn.relu(x @ weights + bias)
        return x @ parameters[-1][0] + parameters[-1][1]

    def loss(parameters, x, y):
        return optax.softmax_cross_entropy_with_integer_labels(scores(parameters, x), y).mean()

    @jax.jit
    def epoch(state, X, y, batches):
        def step(state, rows):
            parameters, moments = state
            value, gradient = jax.value_and_grad(loss)(parameters, X[rows], y[rows])
            change, moments = optimiser.update(gradient, moments)
            return (optax.apply_updates(parameters, change), moments), value

        return jax.lax.scan(step, state, batches)

    def fit(X, y):
        rng = np.random.default_rng(0)
        parameters = [
            (jnp.asarray(rng.normal(0, (2 / n) ** 0.5, (n, m)), jnp.float32), jnp.zeros(m))
            for n, m in pairwise(layers)
        ]
        state, X, y = (parameters, optimiser.init(parameters)), jnp.asarray(X), jnp.asarray(y)
        for _ in range(epochs):
            state, _ = epoch(state, X, y, rng.permutation(len(X)).reshape(-1, batch))
        jax.block_until_ready(state)
        return lambda X: np.asarray(scores(state[0], X).argmax(axis=1))

    return fit


CONTESTANTS = {
    "minrisk": with_minrisk,
    "scikit-learn": with_scikit_learn,
    "pytorch": with_pytorch,
    "jax": with_jax,
}


def race(layers, batch, rows, epochs, rounds):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, layers[0]), dtype=np.float32)
    signal = X @ rng.normal(0, layers[0] ** -0.5, (layers[0], layers[-1]))
    y = (signal + rng.gumbel(0, 0.3, signal.shape)).argmax(axis=1)

    fits = {name: build(layers, batch, epochs) for name, build in CONTESTANTS.items()}
    accuracy = {name: np.mean(fit(X, y)(X) == y) for name, fit in fits.items()}
    seconds = {name: [] for name in fits}
    for _ in range(rounds):
        for name, fit in fits.items():
            time.sleep(0.3)  # lets the last contestant's threads stop spinning
            start = time.perf_counter()
            fit(X, y)
            seconds[name].append(time.perf_counter() - start)

    speeds = {name: rows * epochs / np.median(times) for name, times in seconds.items()}
    print(f"\n{'-'.join(map(str, layers))}, batch {batch}")
    for name, speed in speeds.items():
        print(
            f"  {name:13} {speed:10,.0f} rows/s  minrisk is {speeds['minrisk'] / speed:5.2f}x"
            f"  training accuracy {accuracy[name]:.3f}"
        )
    return speeds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    races = [race(*case, parser.parse_args().rounds) for case in CASES]
    print("\ngeometric means")
    missed = False
    for name, target in TARGETS.items():
        ratio = np.exp(np.mean([np.log(speeds["minrisk"] / speeds[name]) for speeds in races]))
        missed |= ratio < target
        print(f"  {ratio:5.2f}x {name} (target {target}x)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
