"""Measures each rate that minrisk states, on tables that are drawn from a seed.

    python benchmarks/stated_rates.py --seed 1 --settings 200 --repeats 12

A coverage may be 3 points below what it states, and for later rows 10. False alarms may be half as
many again. A cell is the mean over the settings of one design. "Worst" is over the values of each
other choice, such as 40 rows or skewed noise, within each design but the series.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import asdict

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import minrisk as mr
from simulated_tables import CHOICES, Setting

FRESH_ROWS = 20_000
COVERAGES = {
    "prediction intervals": 0.9,
    "coefficient intervals": 0.95,
    "intervals of scores": 0.95,
    "intervals of differences": 0.95,
    "intervals of importance": 0.95,
}
ALARMS = {
    "p-values of absent effects": 0.05,
    "false positives": 0.1,
    "drift alarms": 0.01,
    "gain without a signal": 0.025,
    "cautions on sound data": 0.05,
}
# These are true of many simulated tables.
TRUE_CAUTIONS = ("constant", "only", "Under", "never below 0")


def share(marks, table, setting):
    is_weighted = "sample_weight" in setting.roles
    return float(np.average(marks, weights=table["role"] if is_weighted else None))


def prediction_intervals(setting, model, fresh):
    lower, upper = model.predict_interval(fresh, 0.9)
    yield "prediction intervals", share((lower <= fresh.y) & (fresh.y <= upper), fresh, setting)
    if setting.loss == "squared" and setting.noise == "normal":
        yield "width over the noise's", share(upper - lower, fresh, setting) / (2 * 1.645)


def probabilities(setting, model, fresh):
    stated = share(model.predict_proba(fresh).max(axis=1), fresh, setting)
    yield (
        "right less stated probability",
        share(model.predict(fresh) == fresh.y, fresh, setting) - stated,
    )


def false_positives(setting, table, fresh):
    model = setting.model(threshold=mr.Threshold(false_positive_rate=0.1, positive=1))
    negatives = fresh[fresh.y == 0]
    predicted = model.fit(table, "y", **setting.roles).predict(negatives)
    yield "false positives", share(predicted, negatives, setting)


def coefficients(setting, model, table):
    try:
        found = mr.coefficient_table(model, table, "y")[1 : 1 + setting.columns].to_pandas()
    except ValueError as error:
        if "separation" not in str(error):
            raise
        return
    known, effects = found.dropna(subset="lower"), setting.effects[found.lower.notna()]
    for is_held in (known.lower <= effects) & (effects <= known.upper):
        yield "coefficient intervals", is_held
    for p_value in known.p_value[effects == 0]:
        yield "p-values of absent effects", p_value < 0.05


def scores(setting, model, table, fresh, rng):
    """The truth is the score on very many rows."""
    kind = type(model)
    rival = kind("linear", setting.loss, mr.L2(1.0)).fit(table, "y", **setting.roles)
    models, sample = {"model": model, "rival": rival}, setting.table(rng)
    truth, found = (mr.score_model(models, rows, "y", coverage=None) for rows in (fresh, sample))
    yield from of_scores(found, truth)
    if setting.hypothesis == "linear" and setting.columns <= 3:
        rises = (mr.column_importance(model, rows, "y").intervals for rows in (sample, fresh))
        yield from held("intervals of importance", *rises)


def of_scores(found, truth):
    yield from held("intervals of scores", found.scores, truth.scores)
    yield from held(
        "intervals of differences", found.differences["rival"], truth.differences["rival"]
    )


def held(rate, scores, truths):
    for name, score in scores.items():
        if name in truths and score.low is not None:
            yield f"{rate}:{name}", score.low - 1e-9 <= truths[name].value <= score.high + 1e-9


def cautions(setting, table):
    result = mr.evaluate(setting.model(), table, "y", **setting.roles)
    failed = [check.text for check in result.checks if not check.passed]
    yield (
        "cautions on sound data",
        any(all(w not in text for w in TRUE_CAUTIONS) for text in failed),
    )
    if not setting.signal and result.gain and result.gain.low is not None:
        yield "gain without a signal", result.gain.low > 0


def one_table(setting, rng):
    """Each rate's name, with an outcome."""
    if setting.design == "time":
        table = setting.table(rng, setting.rows * 6 // 5)
        is_past = table.day < table.day.quantile(5 / 6)
        table, fresh = table[is_past], table[~is_past]
    else:
        table, fresh = setting.table(rng), setting.table(rng, FRESH_ROWS)
    model = setting.model().fit(table, "y", **setting.roles)
    if setting.loss == "logistic":
        yield from probabilities(setting, model, fresh)
        yield from false_positives(setting, table, fresh)
    else:
        yield from prediction_intervals(setting, model, fresh)
    if setting.hypothesis == "linear" and setting.loss != "absolute":
        yield from coefficients(setting, model, table)
    if setting.design != "time":
        yield from scores(setting, model, table, fresh, rng)
        yield "drift alarms", mr.drift(model, setting.table(rng))["drifted"].any()
    yield from cautions(setting, table)


def measure(setting, seed, repeats):
    """For each rate, its mean over so many tables."""
    outcomes = defaultdict(list)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for repeat in range(repeats):
            try:
                for rate, outcome in one_table(setting, np.random.default_rng([*seed, repeat])):
                    outcomes[rate].append(outcome)
            except ValueError as error:  # A small table may have too few rows of a class.
                print(f"Refused in {setting}: {error}", flush=True)
    return {rate: float(np.mean(found)) for rate, found in outcomes.items()}


def run(seed, settings, repeats, jobs):
    drawn = [Setting.drawn(np.random.default_rng([seed, k])) for k in range(settings)]
    work = (delayed(measure)(one, [seed, k], repeats) for k, one in enumerate(drawn))
    found = zip(drawn, Parallel(jobs)(work), strict=True)
    return pd.DataFrame(
        asdict(one)
        | {"rate": name.partition(":")[0], "score": name.partition(":")[2], "value": value}
        for one, rates in found
        for name, value in rates.items()
    )


def summary(found):
    table = found.pivot_table("value", "rate", "design")[CHOICES["design"]]
    stated, exchangeable = COVERAGES | ALARMS, found[found.design != "time"]
    table.insert(0, "stated", pd.Series(stated))
    for rate in stated:
        own = exchangeable[exchangeable.rate == rate]
        choices = "rows", "columns", "signal", "related", "noise", "loss", "hypothesis"
        means = {
            name: own.groupby(["design", name]).value.agg(["mean", "size"]) for name in choices
        }
        # A mean of very few settings is mostly chance.
        means = pd.concat(means).query("size >= 8")["mean"]
        if len(means):
            name, design, value = worst = means.idxmin() if rate in COVERAGES else means.idxmax()
            table.loc[rate, "worst"] = f"{means[worst]:.3f} ({design}, {name} {value})"
    return table.loc[
        [*filter(table.index.__contains__, stated), *table.index.difference(list(stated))]
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--settings", type=int, default=200)
    parser.add_argument("--repeats", type=int, default=12)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--output", help="a CSV file for each setting's rates")
    given = parser.parse_args()
    results = run(given.seed, given.settings, given.repeats, given.jobs)
    if given.output:
        results.to_csv(given.output, index=False)
    print(summary(results).round(3).to_string(na_rep=""))
