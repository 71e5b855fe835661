"""Measures each rate that minrisk states, on tables that are drawn from a seed.

    python benchmarks/stated_rates.py --seed 3 --settings 240 --repeats 10

A coverage may be 3 points below what it states, and for later rows 10. False alarms may be half as
many again. A cell is the mean over the settings of one design. One setting's few tables are mostly
chance, so each rate's worst settings, but for series, are measured again on many new ones.
Firth's intervals are measured on small trials, and Cox's model has tables of its own.
`--settings 0` stops after those.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
import pandas as pd
import polars as pl
from joblib import Parallel, delayed

import minrisk as mr
import other_likelihoods
import simulated_books
import simulated_survival_scores
import small_trials
import survival_rates
from simulated_tables import Setting

FRESH_ROWS, FRESH_PER_ROW, WORST_SETTINGS = 20_000, 25, 3
COVERAGES = {
    "prediction intervals": 0.9,
    "coefficient intervals": 0.95,
    "intervals of marginal effects": 0.95,
    "bands of effects": 0.95,
    "intervals of scores": 0.95,
    "intervals of differences": 0.95,
    "intervals of importance": 0.95,
}
ALARMS = {
    "p-values of absent effects": 0.05,
    "joint tests of absent columns": 0.05,
    "joint tests of an absent spline": 0.05,
    "joint tests of an absent category": 0.05,
    "false positives": 0.1,
    "drift alarms": 0.01,
    "gain without a signal": 0.025,
    "cautions on sound data": 0.05,
}
OF_EFFECTS = ("intervals of marginal", "bands", "joint tests")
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


def effects(setting, table):
    """Of a plain model, of one with splines, and of one in which an absent column is a category.

    A tuned model would be fitted again without its penalty for each of these, so they have none.
    """
    names = np.array([f"x{j}" for j in range(setting.columns)])
    X, absent = table[names].to_numpy(), names[setting.effects == 0].tolist()
    weights = table["role"] if "sample_weight" in setting.roles else None

    def fitted(rows, **options):
        encoder = mr.TableEncoder(drop_reference=True, **options)
        model = setting.model(regularizer=None, encoder=encoder)
        return model.fit(rows, "y", **setting.roles), rows, "y"

    def margin(X):
        return np.average(setting.means(X), weights=weights)

    def covers(found, truths):
        marks = (found["lower"].to_numpy() <= truths) & (truths <= found["upper"].to_numpy())
        return marks[found["lower"].is_not_null().to_numpy()]

    def rejects(rate, fit, columns):
        try:
            yield rate, mr.joint_test(*fit, columns).p_value < 0.05
            yield "joint tests that are refused", False
        except ValueError:  # For too few groups, or separation.
            yield "joint tests that are refused", True

    fit, steps = fitted(table), 1e-4 * np.eye(setting.columns)
    slopes = np.array([margin(X + step) - margin(X - step) for step in steps]) / 2e-4
    found = mr.marginal_effects(*fit, names)
    is_slope = found["against"].is_null()  # A rounded column may have only 0 and 1.
    for mark in covers(found.filter(is_slope), slopes[is_slope.to_numpy()]):
        yield "intervals of marginal effects", mark
    if absent:
        yield from rejects("joint tests of absent columns", fit, absent[:5])
        cuts = table[absent[-1]].quantile([0.1, 0.3, 0.6]).unique()
        levels = np.searchsorted(cuts, table[absent[-1]]).astype(str)
        if len(set(levels)) > 1:
            fit = fitted(table.assign(**{absent[-1]: levels}), nominal=absent[-1])
            yield from rejects("joint tests of an absent category", fit, absent[-1])
            for mark in covers(mr.marginal_effects(*fit, absent[-1]), 0.0):
                yield "intervals of marginal effects:levels", mark
    fit = fitted(table, splines="x0")
    yield from rejects(
        "joint tests find a spline" if setting.signal else "joint tests of an absent spline",
        fit,
        "x0",
    )
    # Under skewed noise, Huber's loss does not estimate the mean.
    if (setting.loss, setting.noise) != ("huber", "skewed"):
        effect = mr.column_effect(fit[0], table, "x0", y="y")
        truths = np.array([margin(np.c_[np.full(len(X), at), X[:, 1:]]) for at in effect.values])
        ends = {end: getattr(effect.band, end)[:, -1] for end in ("lower", "upper")}
        for mark in covers(pl.DataFrame(ends, nan_to_null=True), truths):
            yield "bands of effects", mark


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
        yield "gain without a signal", not any("constant" in text for text in failed)


def one_table(setting, rng, only=""):
    """Each rate's name, with an outcome. Work that does not give the rate `only` may be skipped."""
    if setting.design == "time":
        table = setting.table(rng, setting.rows * 6 // 5)
        is_past = table.day < table.day.quantile(5 / 6)
        table, fresh = table[is_past], table[~is_past]
    else:
        table, fresh = setting.table(rng), None
    has_table = setting.hypothesis == "linear" and setting.loss != "absolute"
    if has_table and (not only or only.startswith(OF_EFFECTS)):
        try:
            yield from effects(setting, table)
        except ValueError as error:
            if "separation" not in str(error):
                raise
    if only.startswith(OF_EFFECTS):
        return
    if only in "cautions on sound data, gain without a signal":
        yield from cautions(setting, table)
        if only:
            return
    model = setting.model().fit(table, "y", **setting.roles)
    if has_table and only in "coefficient intervals, p-values of absent effects":
        yield from coefficients(setting, model, table)
    if setting.design != "time" and only in "drift alarms":
        yield "drift alarms", mr.drift(model, setting.table(rng))["drifted"].any()
    if only.startswith(("coefficient", "p-values", "drift")):
        return
    if fresh is None:
        fresh = setting.table(rng, max(FRESH_ROWS, FRESH_PER_ROW * setting.rows))
    if setting.loss != "logistic" and only in "prediction intervals":
        yield from prediction_intervals(setting, model, fresh)
    if setting.loss == "logistic" and only in "false positives" and not fresh.y.all():
        yield from probabilities(setting, model, fresh)
        yield from false_positives(setting, table, fresh)
    if setting.design != "time" and (not only or only.startswith("intervals of")):
        yield from scores(setting, model, table, fresh, rng)


def measure(setting, seed, repeats, only=""):
    """For each rate, its mean over so many tables."""
    outcomes = defaultdict(list)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for repeat in range(repeats):
            try:
                for rate, outcome in one_table(
                    setting, np.random.default_rng([*seed, repeat]), only
                ):
                    outcomes[rate].append(outcome)
            except ValueError as error:  # A small table may have too few rows of a class.
                print(f"Refused in {setting}: {error}", flush=True)
    return {rate: float(np.mean(found)) for rate, found in outcomes.items()}


def run(seed, settings, repeats, jobs, only=""):
    drawn = [Setting.drawn(np.random.default_rng([seed, k])) for k in range(settings)]
    work = (delayed(measure)(one, [seed, k], repeats, only) for k, one in enumerate(drawn))
    return pd.DataFrame(
        {"setting": one, "design": one.design, "rate": name.partition(":")[0], "value": value}
        for one, rates in zip(drawn, Parallel(jobs)(work), strict=True)
        for name, value in rates.items()
    )


def run_books(seed, books, repeats, jobs):
    """The 95% intervals of rating tables and deciles, for so many settings of each kind."""
    kinds = simulated_books.CHOICES["kind"] * books
    drawn = [
        simulated_books.Book.drawn(np.random.default_rng([seed, k]), kind)
        for k, kind in enumerate(kinds)
    ]
    work = (
        delayed(simulated_books.measure)(one, [seed, k], repeats) for k, one in enumerate(drawn)
    )
    return pd.concat(Parallel(jobs)(work))


def run_studies(seed, repeats, jobs):
    """The 95% intervals of a survival model's scores, and its gains where there is no signal."""
    studies = enumerate(simulated_survival_scores.studies(seed))
    work = (
        delayed(simulated_survival_scores.measure)(one, [seed, k], repeats) for k, one in studies
    )
    return pd.concat(Parallel(jobs)(work))


def worst_again(found, seed, repeats, jobs):
    """For each rate, the worst result among its worst settings, and that setting."""
    cases = []
    for rate in COVERAGES | ALARMS:
        own = found[(found.rate == rate) & (found.design != "time")]
        means = own.groupby("setting", sort=False).value.mean()
        worst = (means.nsmallest if rate in COVERAGES else means.nlargest)(WORST_SETTINGS)
        cases += [(rate, one) for one in worst.index]
    work = (
        delayed(measure)(
            one, [seed, 0, 1], repeats // (1 if one.hypothesis == "linear" else 4), rate
        )
        for rate, one in cases
    )
    results = defaultdict(list)
    for (rate, one), rates in zip(cases, Parallel(jobs)(work), strict=True):
        value = np.mean([at for name, at in rates.items() if name.startswith(rate)])
        results[rate].append((value, str(one)))
    return {rate: (min if rate in COVERAGES else max)(own) for rate, own in results.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--settings", type=int, default=240)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--again", type=int, default=120, help="tables for each worst setting")
    parser.add_argument("--books", type=int, default=8, help="settings of each kind of book")
    parser.add_argument("--studies", type=int, default=40, help="samples of each survival study")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--trials", type=int, default=250, help="small trials for each cell")
    parser.add_argument("--survival", type=int, default=200, help="tables for each design")
    parser.add_argument("--tables", type=int, default=60, help="for each further likelihood's cell")
    parser.add_argument("--effects", action="store_true", help="only tests, effects and bands")
    given = parser.parse_args()
    if not given.effects:
        books = run_books(given.seed, given.books, given.repeats, given.jobs)
        for by in ("kind", "signal"):
            held_by = books.pivot_table("is_held", "rate", by, sort=False)
            print(held_by.round(3).to_string(), flush=True)
        if given.studies:
            studies = run_studies(given.seed, given.studies, given.jobs)
            for by in ("design", "signal", "rows"):
                held_by = studies.pivot_table("is_held", "rate", by, sort=False)
                print(held_by.round(3).to_string(), flush=True)
        if given.trials:
            print(small_trials.run(given.seed, given.trials).round(3).to_string(), flush=True)
        if given.survival:
            print(
                survival_rates.run(given.seed, given.survival, given.jobs).to_string(), flush=True
            )
    if given.tables:
        print(other_likelihoods.run(given.seed, given.tables).round(3).to_string(), flush=True)
    if not given.settings:
        raise SystemExit
    only = "bands" if given.effects else ""
    results = run(given.seed, given.settings, given.repeats, given.jobs, only)
    table = results.pivot_table("value", "rate", "design", sort=False)
    table.insert(0, "stated", pd.Series(COVERAGES | ALARMS))
    print(table.round(3).to_string(na_rep=""), flush=True)
    for rate, (value, setting) in worst_again(results, given.seed, given.again, given.jobs).items():
        print(f"{rate}: at worst {value:.3f}, in {setting}")
