import json
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import minrisk as mr
from commands import run
from minrisk.analysis.explanation.background import synthetic_background

NUMBERS = ["centred", "income", "gains", "children", "flag", "seldom"]


def people(rng, count):
    return pd.DataFrame(
        {
            "centred": rng.normal(size=count),
            "income": rng.lognormal(10, 2, count),
            "gains": rng.gamma(2, 900, count) * (rng.random(count) < 0.1),
            "children": rng.poisson(1, count),
            "flag": 1.0 * (rng.random(count) < 0.2),
            "seldom": np.where(rng.random(count) < 0.1, rng.gamma(3, size=count), np.nan),
            "town": rng.choice(list("abcd"), count, p=[0.6, 0.3, 0.09, 0.01]),
            "shop": pd.Categorical(rng.zipf(1.3, count) % 400),
        }
    )


def fitted(X, rng):
    return mr.Regressor(regularizer=mr.L2(0.1), intervals=False).fit(X, rng.normal(size=len(X)))


def drifted(model, X):
    return mr.drift(model, X).filter("drifted")["column"].to_list()


@pytest.mark.parametrize("name", [*NUMBERS, "town"])
def test_a_column_that_is_divided_by_12_or_missing_is_caught(name, rng):
    model, X = fitted(people(rng, 2000), rng), people(rng, 600)
    for changed in [np.nan, None] + ([X[name] / 12] if name in NUMBERS else ["b", "new"]):
        assert drifted(model, X.assign(**{name: changed})) == [name]
        with pytest.warns(mr.DataWarning) as caught:
            model.predict(X.assign(**{name: changed}))
        assert f"have drifted from the training rows. In {name!r}" in str(caught[-1].message)


def test_fresh_rows_seldom_raise_an_alarm(rng):
    alarms = []
    for count in (60, 300, 5000) * 3:
        model = fitted(people(rng, count), rng)
        alarms += [bool(drifted(model, people(rng, rows))) for rows in (1, 10, 50, 400, 3000) * 2]
    assert np.mean(alarms) < 0.02


def remarks(rng, count, words=5000, power=1.0, letters="abcdefghij", authors=0):
    """Words by Zipf's law. Half of the authors write mostly in a few words of their own."""
    shares = np.arange(1.0, words + 1) ** -power
    codes = rng.choice(words, (count, 8), p=shares / shares.sum())
    if authors:
        own = words + rng.integers(10**6, size=(authors, 5))
        owners = np.arange(count) % authors
        has_own = (rng.random(authors) < 0.5)[owners]
        codes[has_own, :5] = rng.permuted(own[owners], axis=1)[has_own]
    spelling = str.maketrans("0123456789", letters)
    return pd.DataFrame({"t": [" ".join(map(str, row)).translate(spelling) for row in codes]})


def test_text_in_another_language_is_caught(rng):
    model = fitted(remarks(rng, 2000), rng)
    X = pd.concat([remarks(rng, 100), remarks(rng, 100, letters="klmnopqrst")])
    assert drifted(model, X) == ["t"]
    with pytest.warns(mr.DataWarning, match="of the texts have many unknown words, against"):
        model.predict(X)


@pytest.mark.filterwarnings("ignore:Column 't' has")
@pytest.mark.parametrize("case", ["plain", "weights", "groups", "max_words"])
def test_fresh_texts_seldom_raise_an_alarm(case, rng):
    style = {"groups": {"authors": 12}, "max_words": {"words": 300, "power": 0.0}}.get(case, {})
    encoder = mr.TableEncoder(text="t", max_words=150) if case == "max_words" else "auto"
    model, alarms = mr.Regressor(regularizer=mr.L2(1), encoder=encoder, intervals=False), []

    def rows(count):
        return {"groups": np.arange(count) % 12} if case == "groups" else {}

    for count in (60, 200, 600) * 2:
        X, weights = remarks(rng, count, **style), rng.integers(1, 5, count)
        model.fit(X, rng.normal(size=count), weights if case == "weights" else None, **rows(count))
        for n in (10, 100, 600) * 3:
            alarms.append(mr.drift(model, remarks(rng, n, **style), **rows(n))["drifted"][0])
    assert np.mean(alarms) < 0.02


def shops(rng, count, levels, power=0.0):
    shares = np.arange(1.0, levels + 1) ** -power
    return pd.DataFrame(
        {"shop": pd.Categorical(rng.choice(levels, count, p=shares / shares.sum()))}
    )


@pytest.mark.filterwarnings("ignore:Column 'shop' has")
@pytest.mark.parametrize(("levels", "left"), [(1000, 1), (1000, 40), (300, 1), (300, 5)])
def test_a_category_that_is_stuck_at_a_few_rare_levels_is_caught(levels, left, rng):
    X = shops(rng, 4000, levels)
    few = X.shop.value_counts().index[levels // 2 :][:left]
    found = mr.drift(fitted(X, rng), pd.DataFrame({"shop": rng.choice(few, 500)}))
    assert found["drifted"][0]
    assert 0.85 < found["shift"][0] <= 1 - X.shop.isin(few).mean()
    assert left > 1 or found["change"][0].startswith(f"100% of the values are '{few[0]}'")


@pytest.mark.filterwarnings("ignore:Column 'shop' has")
def test_many_levels_seldom_raise_an_alarm(rng):
    alarms = []
    for count, levels, power in [(100, 40, 0), (500, 100, 0), (4000, 1000, 0), (2000, 5000, 1)]:
        model = fitted(shops(rng, count, levels, power), rng)
        sizes = (3, 30, 300, 3000) * 7
        alarms += [bool(drifted(model, shops(rng, rows, levels, power))) for rows in sizes]
    assert np.mean(alarms) < 0.015


def test_a_background_covers_the_calendar_on_working_days(rng):
    X = pd.DataFrame({"day": pd.bdate_range("2020-01-01", periods=650)})
    model = mr.Regressor(mr.MLP(2), max_iter=2).fit(X, rng.normal(size=650)).model_
    rows = pd.DataFrame(
        synthetic_background(model, model.profile), columns=model.encoding.feature_names
    )
    assert rows.filter(like="month").any().sum() >= 11
    assert (rows.filter(like="weekday").sum(axis=1) == 1).all()


def test_the_shift_is_the_largest_change_in_a_share(rng):
    X = pd.DataFrame({"x": rng.random(4000), "kind": ["a", "b"] * 2000, "n": [1, 2, 3, 4] * 1000})
    new = X.assign(x=X.x + 0.3, kind=["a", "a", "a", "b"] * 1000, n=[1, 4] * 2000)
    found = mr.drift(fitted(X, rng), new)
    assert found["shift"].to_list() == pytest.approx([0.3, 0.25, 0.5], abs=0.05)
    assert found["change"][1] == "75% of the values are 'a', against 50% in training"
    assert (
        found["change"][2] == "0% of the values are above 1 and at most 3, against 50% in training"
    )


def test_later_dates_float32_and_left_out_columns_are_no_drift(rng):
    days = pd.date_range("2020-01-01", periods=600)
    X = pd.DataFrame({"day": days, "price": rng.choice([0.1, 0.7, 1.3], 600), "note": range(600)})
    model = mr.Regressor(encoder=mr.TableEncoder(drop="note")).fit(X[:400], X.price[:400])
    found = mr.drift(model, X[400:].astype({"price": np.float32}))
    assert not found["drifted"].any()
    assert found["shift"].is_null().to_list() == [False, False, True]
    assert drifted(model, X[400:].assign(day=pd.NaT)) == ["day"]


def test_the_summary_is_of_the_rows_as_they_were_and_holds_none(rng):
    X = rng.normal(size=(500, 3))
    model, row = fitted(X, rng), X[7].tobytes()
    X *= 100
    assert row not in (stored := pickle.dumps(model))
    assert drifted(pickle.loads(stored), X) == ["x0", "x1", "x2"]


def test_a_streamed_fit_has_a_summary_of_all_its_partitions(rng):
    X = pl.DataFrame({"x": np.sort(rng.normal(size=20_000)), "y": rng.normal(size=20_000)})
    model = mr.Regressor(regularizer=None, memory="100kB").fit(X.lazy(), "y")
    assert (drifted(model, X), drifted(model, X[:5000])) == ([], ["x"])


@pytest.mark.usefixtures("folder")
def test_the_commands_judge_a_whole_file_and_warn_once(rng, monkeypatch):
    people(rng, 900).assign(y=rng.normal(size=900)).drop(columns="shop").to_csv(
        "old.csv", index=False
    )
    run("fit old.csv --target y --hypothesis linear --regularizer l2:0.1 --holdout 0")
    new = people(rng, 900).assign(y=0.5).sort_values("centred")
    new.assign(income=new.income / 12).to_csv("new.csv", index=False)
    monkeypatch.setattr("minrisk.workflow.predict.BATCH_ROWS", 100)
    for command in ("predict", "evaluate"):
        told = run(f"{command} old.minrisk new.csv").stderr
        assert (told.count("have drifted"), "In 'income'" in told, "In 'centred'" in told) == (
            1,
            True,
            False,
        )
    columns = json.loads(run("drift old.minrisk new.csv --json").stdout)["columns"]
    assert [one["column"] for one in columns if one["drifted"]] == ["income"]
    assert run("drift old.minrisk old.csv").stdout == "Of 7 columns, none drifted.\n"
