"""Measures the rates that are stated for Cox's model. `stated_rates.py` runs this too.

    python benchmarks/survival_rates.py --seed 3 --tables 200

Each table has its own size and signal, which is absent, weak or strong. The hazards are
proportional in all of them, and the category `k` has no effect.
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import ndtr

import minrisk as mr

DESIGNS = "plain", "few events", "ties", "late entry", "stretches", "clusters", "weights", "pairs"
SIGNALS = {"absent": 0.0, "weak": 0.2, "strong": 1.0}
STATED = {
    "intervals of hazard ratios": 0.95,
    "joint tests of absent effects": 0.05,
    "proportional hazards, a column": 0.05,
    "proportional hazards, all": 0.05,
}


def drawn(design, effects, rng):
    """A table, and the arguments of its fit."""
    rows = 2 * round(np.exp(rng.uniform(np.log(40), np.log(400)))) * (1 + 2 * (design == "weights"))
    count = rng.integers(10, 41) if design == "clusters" else rows
    unit = rng.integers(count, size=rows) if design == "clusters" else np.arange(rows)
    # In clusters, `b` and `k` belong to the cluster, and so does half of `a` and of the noise.
    a, noise = (rng.normal(size=(2, rows)) + rng.normal(size=(2, count))[:, unit]) / 2**0.5
    b, k = (rng.permutation(count)[unit] % levels for levels in (2, 3))
    c = rng.exponential(size=rows)
    hazard, needed = np.exp(np.c_[a, b, c] @ effects), -np.log(ndtr(noise))
    entry = rng.uniform(0, 1, rows) * (rng.random(rows) < 0.7) * (design == "late entry")
    time, end = entry + needed / hazard, entry + rng.exponential(3, rows)
    table, roles = pd.DataFrame({"a": a, "b": b, "c": c, "k": np.array(list("xyz"))[k]}), {}
    if design == "stretches":
        return stretches(table, hazard, needed, end, effects[1], rng)
    if design == "few events":
        end = np.minimum(end, np.sort(time[time < end])[rng.integers(15, 31)])
    table = table.assign(time=np.minimum(time, end), event=time < end)
    if design == "ties":
        table["time"] = np.ceil(5 * table.time / table.time.median())
    if design == "weights":  # Long times are less often kept, so the weights matter.
        weights = np.where(table.event & (table.time < table.time.median()), 1.2, 4.5)
        table = table.assign(w=weights)[rng.random(rows) < 1 / weights]
        roles = {"sample_weight": "w"}
    if design == "pairs":  # Weights call for robust errors, which small strata make hard.
        table = table.assign(pair=unit // 2, w=rng.uniform(0.5, 2, rows)[unit // 2])
        roles = {"strata": "pair", "sample_weight": "w"}
    if design == "late entry":
        table, roles = table.assign(entry=entry), {"entry": "entry"}
    if design == "clusters":
        table, roles = table.assign(unit=unit), {"groups": "unit"}
    return table, roles


def stretches(table, hazard, needed, end, effect, rng):
    """Each subject's `b` switches at a time of its own."""
    switch, later = rng.exponential(size=len(table)), hazard * np.exp(effect * (1 - 2 * table.b))
    left = needed - hazard * switch
    time = np.where(left < 0, needed / hazard, switch + left / later)
    last, table = np.minimum(time, end), table.assign(subject=table.index)
    first = table.assign(
        entry=0.0, time=np.minimum(last, switch), event=time < np.minimum(end, switch)
    )
    second = table.assign(b=1 - table.b, entry=switch, time=last, event=time < end)
    return pd.concat([first, second[switch < last]]), {"entry": "entry", "groups": "subject"}


def outcomes(design, signal, rng):
    effects = SIGNALS[signal] * np.array([0.7, -0.7, 0.3])
    table, roles = drawn(design, effects, rng)
    known = mr.Survival(regularizer=None).fit(table, "time", "event", **roles), table, "time"
    lower, upper = mr.coefficient_table(*known)[:3]["lower", "upper"].to_numpy().T
    for is_held in ((lower <= effects) & (effects <= upper))[~np.isnan(lower)]:
        yield "intervals of hazard ratios", is_held
    for column, p_value in mr.proportional_hazards_test(*known)["column", "p_value"].rows():
        if p_value is not None:
            which = "all" if column == "(all)" else "a column"
            yield f"proportional hazards, {which}", p_value < 0.05
    yield "joint tests of absent effects", mr.joint_test(*known, "k").p_value < 0.05


def measure(design, seed, tables):
    found = []
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for k in range(tables):
            signal, rng = (
                list(SIGNALS)[k % 3],
                np.random.default_rng([seed, DESIGNS.index(design), k]),
            )
            try:
                for rate, outcome in outcomes(design, signal, rng):
                    found.append((design, signal, rate, float(outcome)))
            except ValueError as error:  # With few events, a level may have none.
                if "separation" not in str(error):
                    raise
    return pd.DataFrame(found, columns=["design", "signal", "rate", "value"])


def run(seed, tables, jobs, designs=DESIGNS):
    """A column for each rate, and a row for each design and then for each signal."""
    found = pd.concat(Parallel(jobs)(delayed(measure)(one, seed, tables) for one in designs))
    means = [found.pivot_table("value", by, "rate", sort=False) for by in ("design", "signal")]
    return pd.concat([pd.DataFrame(STATED, ["stated"]), *means]).round(3)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--tables", type=int, default=200, help="for each design")
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    print(run(given.seed, given.tables, given.jobs, given.designs).to_string())
