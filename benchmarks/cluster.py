"""Logistic regression on a Dask cluster, against dask-ml, and what else a cluster fit promises.

    pip install ".[benchmark]" && python benchmarks/cluster.py [--rows N]

Two worker processes hold the rows before any clock starts. dask-ml solves the same L2 objective
with each of its solvers, for the fewest iterations that bring it as close to the optimum as
minrisk's "optimal" asks. The exit status is 1 if a target is missed.
"""

import argparse
import os
import signal
import sys
import time
import warnings

import dask
import dask.array as da
import numpy as np
from dask_ml.linear_model import LogisticRegression
from distributed import Client, LocalCluster, wait

import minrisk as mr
from streaming import COLUMNS, made_table

STRENGTH, ROWS_PER_PART, LEAD, NETWORK_MARGIN = 1e-4, 125_000, 3.0, 1.03
# A rival's run is given up once it has taken this many times as long as minrisk.
PATIENCE = 25


def spread_table(rows):
    """The columns are standardised, which helps dask-ml's first-order solvers."""
    scales = made_table(10_000, 0)[0].std(axis=0)
    parts = [dask.delayed(made_table)(ROWS_PER_PART, seed) for seed in range(rows // ROWS_PER_PART)]
    X = [da.from_delayed(part[0] / scales, (ROWS_PER_PART, COLUMNS), float) for part in parts]
    y = [da.from_delayed(part[1], (ROWS_PER_PART,), bool) for part in parts]
    wait(table := dask.persist(da.concatenate(X), da.concatenate(y)))
    return table


def timed(model, X, y):
    start = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start


def logistic(**options):
    return mr.Classifier(regularizer=mr.L2(STRENGTH), encoder=None, **options)


def race(client, X, y):
    def objective(model):
        weights = np.ravel(model.coef_)
        margins = (2.0 * y - 1) * (X @ weights + np.ravel(model.intercept_)[0])
        return da.logaddexp(0, -margins).mean().compute() + STRENGTH / 2 * weights @ weights

    def traffic():
        sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sent.values())

    timed(own := logistic(), X, y)
    before, times = traffic(), [timed(own, X, y) for _ in range(3)]
    seconds, sent = np.median(times), (traffic() - before) / 3
    print(f"minrisk {seconds:6.1f} s, {own.result_.status}; its workers sent {sent / 1e6:.1f} MB")
    threshold, best = objective(own) + 1e-6 * np.log(2), np.inf
    for solver in ("lbfgs", "newton", "admm", "proximal_grad"):
        rival = LogisticRegression(C=1 / (STRENGTH * len(y)), solver=solver, tol=1e-12)
        for iterations in np.unique(np.geomspace(2, 1000, 29).astype(int)).tolist():
            taken = timed(rival.set_params(max_iter=iterations), X, y)
            if (excess := objective(rival) - threshold) <= 0 or taken > min(
                best, PATIENCE * seconds
            ):
                break
        if excess <= 0:
            taken = np.median([taken, timed(rival, X, y), timed(rival, X, y)])
            best = min(best, taken)
        state = "as close" if excess <= 0 else f"still {excess:.0e} above"
        print(
            f"dask-ml {taken:6.1f} s, {solver} after {iterations} iterations: {state}", flush=True
        )
    print(f"lead {best / seconds:.1f}x (target {LEAD}x)")
    return best / seconds >= LEAD


def survives_a_killed_worker(client, X, y):
    victims = [next(iter(client.run(os.getpid).values()))]

    def kill(done, planned, objective):
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)

    calm, shaken = logistic().fit(X, y), logistic(verbose=kill).fit(X, y)
    same = not victims and np.array_equal(calm.coef_, shaken.coef_)
    print(f"with a worker killed, the weights are {'the same' if same else 'DIFFERENT'}")
    client.wait_for_workers(2)
    return same


def awkward_partitions_agree():
    """Sorted by class, in uneven parts of which two are empty."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400_000, 10))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + X[:, 3] + rng.normal(size=len(X)) / 2 > 0
    order, new = np.argsort(y[:200_000]), slice(200_000, None)
    rows, labels = X[order], y[order]
    spread = da.from_array(rows, ((0, 1, 30_000, 0, 99_999, 70_000), -1))
    here, there = (logistic().fit(given, labels).result_ for given in (rows, spread))
    apart, gap = abs(here.objective - there.objective), max(here.gap, there.gap)
    print(f"awkward partitions: the objectives differ by {apart:.0e}, with a gap of {gap:.0e}")
    network = mr.Classifier("mlp", random_state=0)
    here, there = (1 - network.fit(given, labels).score(X[new], y[new]) for given in (rows, spread))
    print(f"network's error: {here:.2%} in memory, {there:.2%} streamed ({there / here:.3f}x)")
    return apart <= gap + 1e-14 and there <= NETWORK_MARGIN * here


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=4_000_000)
    rows = parser.parse_args().rows
    warnings.simplefilter("ignore")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        table = spread_table(rows)
        met = [race(client, *table), survives_a_killed_worker(client, *table)]
        met.append(awkward_partitions_agree())
    sys.exit(int(not all(met)))
