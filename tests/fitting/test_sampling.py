"""What the rows are: counts, sampling weights, groups and series."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import signal
from sklearn.model_selection import TimeSeriesSplit

import minrisk as mr


def tabulated(rng, rows):
    """Rows, and their table of counts."""
    a, b = rng.integers(5, size=rows), rng.integers(3, size=rows)
    y = 1 * (a / 2 + 0.3 * b - 1.3 + rng.logistic(size=rows) > 0)
    whole = pd.DataFrame({"a": np.array(list("pqrst"))[a], "b": np.array(list("uvw"))[b], "y": y})
    return whole, whole.value_counts().rename("n").reset_index()


def series(rng, days=400, persistence=0.95):
    x, errors = rng.normal(size=days), signal.lfilter([1], [1, -persistence], rng.normal(size=days))
    return pd.DataFrame({"day": pd.date_range("2020", periods=days), "x": x, "y": x + errors})


def held(model, rows):
    lower, upper = model.predict_interval(rows)
    return np.mean((lower <= rows.y) & (rows.y <= upper))


@pytest.mark.parametrize(
    ("model", "rows", "tolerance"),
    [
        (mr.Classifier(), 500, 0.03),
        (mr.Classifier(), 200_000, 0.003),
        (mr.Classifier(regularizer=mr.L1(), cv=3), 200_000, 0.003),
        (mr.Regressor(), 200_000, 0.003),
        (mr.Classifier("mlp", effort=0.1, random_state=0), 200_000, 0.03),
    ],
)
def test_a_table_of_counts_gives_the_model_of_its_rows(model, rows, tolerance, rng):
    whole, counts = tabulated(rng, rows)
    expected = type(model)().fit(whole, "y")
    model.fit(counts, "y", "n")
    found = (getattr(one, "predict_proba", one.predict)(counts) for one in (model, expected))
    assert_allclose(*found, atol=tolerance)


def test_so_does_one_that_is_streamed_or_has_means_for_its_cells(rng):
    whole, counts = tabulated(rng, 100_000)
    expected = mr.Regressor().fit(whole[["a", "y"]], "y").predict(counts)
    means = whole.groupby("a").y.agg(y="mean", n="size").reset_index()
    assert_allclose(mr.Regressor().fit(means, "y", "n").predict(counts), expected, atol=0.003)
    lazy = pl.from_pandas(whole[["a", "y"]].value_counts().reset_index()).lazy()
    streamed = mr.Regressor(memory=100).fit(lazy, "y", "count")
    assert_allclose(streamed.predict(counts), expected, atol=0.01)


@pytest.mark.parametrize(("rows", "way"), [(3000, {}), (70_000, {"folds": 4}), (70_000, {})])
def test_it_is_scored_as_its_rows_are(rows, way, rng):
    whole, counts = tabulated(rng, rows)
    expected = mr.evaluate(mr.Classifier(), whole, "y", **way).scores["log_loss"]
    result = mr.evaluate(mr.Classifier(), counts, "y", sample_weight="n", **way)
    found, width = result.scores["log_loss"], expected.high - expected.low
    assert found.value == pytest.approx(expected.value, abs=width)
    assert found.high - found.low == pytest.approx(width, rel=0.15)
    assert all(check.passed for check in result.checks)


def test_a_fitted_model_reads_its_column_of_counts_everywhere(rng, tmp_path):
    whole, counts = tabulated(rng, 5000)
    mr.save(mr.Classifier().fit(counts, "y", "n"), tmp_path / "model")
    model = mr.load(tmp_path / "model")
    assert model.score(counts, "y") == pytest.approx(model.score(whole, "y"))
    for name in ("accuracy", "log_loss", "auc"):
        found, expected = (
            mr.score_model(model, rows, "y").scores[name] for rows in (counts, whole)
        )
        assert vars(found) == pytest.approx(vars(expected))
    effects = (mr.column_effect(model, rows, "a").means for rows in (counts, whole))
    assert_allclose(*effects)
    rises = (mr.column_importance(model, rows, "y")["a"] for rows in (counts, whole))
    assert_allclose(*rises, rtol=0.1)
    assert not any(mr.drift(model, rows)["drifted"].any() for rows in (counts, whole))
    assert mr.drift(model, counts.assign(n=counts.n * (1 + 3 * (counts.a == "p"))))["drifted"][0]
    assert "'n', counts of rows" in repr(mr.describe(model))


@pytest.mark.parametrize("highest", [5, 90_000])
@pytest.mark.parametrize("is_coarse", [False, True])
def test_whole_weights_on_distinct_cases_do_not_switch_off_the_penalty(highest, is_coarse, rng):
    X, y = rng.normal(size=(2100, 60)), rng.normal(size=2100)
    X = 1.0 * (X > 0) if is_coarse else X
    model = mr.Regressor().fit(X[:100], y[:100], rng.integers(highest // 4, highest, 100))
    assert model.score(X[100:], y[100:]) > -0.15


@pytest.mark.parametrize("states", [3, 50])
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_whole_survey_weights_on_coarse_columns_are_no_table_of_counts(states, rng):
    X = pd.DataFrame(rng.integers([2, states, 5], size=(300, 3))).map("v{}".format)
    y, weights = rng.integers(2, size=300), rng.integers(20_000, 90_000, 300)
    found, expected = (
        mr.evaluate(mr.Classifier(), X, y, sample_weight=weights + half).scores["auc"]
        for half in (0, 0.5)
    )
    assert vars(found) == pytest.approx(vars(expected), rel=1e-3)


def test_a_table_of_counts_may_lose_a_column(rng):
    whole, counts = tabulated(rng, 20_000)
    expected = mr.Classifier().fit(whole[["a"]], whole.y).predict_proba(counts)
    found = mr.Classifier().fit(counts[["a"]], counts.y, counts.n).predict_proba(counts)
    assert_allclose(found, expected, atol=0.01)


def test_copies_that_are_held_out_together_raise_no_caution(rng):
    X, failed = rng.normal(size=(1000, 1)), 0
    for _ in range(6):
        y, weights = X[:, 0] * 2 + rng.logistic(size=1000) > 0, rng.integers(1, 30, 1000)
        checks = mr.evaluate(mr.Classifier(), X, y, sample_weight=weights).checks
        failed += not all(check.passed for check in checks)
    assert failed <= 1


def test_rows_without_weights_may_be_like_the_sample_or_the_population(rng):
    X = rng.normal(size=(3000, 1))
    model = mr.Regressor().fit(X, X[:, 0] + rng.normal(size=3000), np.exp(X[:, 0]))
    drifted = [mr.drift(model, X[:1000] + shift)["drifted"][0] for shift in (0, 1, -1, 2)]
    assert drifted == [False, False, True, True]


def test_groups_differ_by_chance_without_having_drifted(rng):
    def firms(shift=0):
        return pd.DataFrame(
            {"x": rng.normal(shift, size=25).repeat(40), "firm": np.arange(1000) // 40}
        )

    model = mr.Regressor().fit(rows := firms(), rows.x + rng.normal(size=1000), groups="firm")
    assert sum(mr.drift(model, firms())["drifted"][0] for _ in range(20)) <= 1
    assert mr.drift(model, firms(3))["drifted"][0]


def test_intervals_keep_up_with_a_series_that_grows(rng):
    shares, days = [], np.arange(460)
    for _ in range(60):
        y = 100 * np.exp(0.004 * days + 0.01 * rng.normal(size=460).cumsum())
        rows = pd.DataFrame({"day": pd.date_range("2020", periods=460), "y": y})
        shares.append(held(mr.Regressor().fit(rows[:400], "y", time="day"), rows[400:]))
    assert np.mean(shares) > 0.8


def test_a_series_is_tuned_forward_in_any_order_of_rows(rng):
    rows = series(rng)
    expected = mr.Regressor().fit(rows, "y", time="day").validation_.losses
    for X in (rows, rows[::-1], rows.sample(frac=1, random_state=0), rows.astype({"day": str})):
        assert_allclose(mr.Regressor().fit(X, "y").validation_.losses, expected, rtol=1e-3)
    at_random = mr.Regressor().fit(rows, "y", time=False)
    assert at_random.validation_.losses.min() < 0.9 * expected.min()
    assert mr.Regressor().fit(rows.set_index("day"), "y").model_.sampling.time == "series"


def test_a_splitter_finds_the_rows_in_the_order_of_their_time(rng):
    rows, model = series(rng), mr.Regressor(cv=TimeSeriesSplit())
    expected = model.fit(rows, "y").validation_.losses
    found = model.fit(rows.sample(frac=1, random_state=0), "y", time="day").validation_.losses
    assert_allclose(found, expected)


def test_a_split_by_time_that_nobody_asked_for_is_named(rng):
    rows = series(rng)
    assert "give time=False" in repr(mr.evaluate(mr.Regressor(), rows, "y"))
    with pytest.raises(ValueError, match=r"only one class.*give time=False"):
        mr.evaluate(mr.Classifier(), rows[["day", "x"]], rows.index > 350)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%Y%j"])
def test_a_file_is_scored_by_a_remembered_time_that_is_no_input(spelling, rng, tmp_path):
    rows, path = series(rng), tmp_path / "days.csv"
    rows.assign(day=rows.day.dt.strftime(spelling)).to_csv(path, index=False)
    model = mr.fit_file(path, "y", time="day", drop="day", hypothesis="linear").model
    found, expected = mr.evaluate_file(model, path), mr.score_model(model, rows, "y", time="day")
    assert vars(found.scores["mae"]) == pytest.approx(vars(expected.scores["mae"]))


def test_each_shop_may_have_a_series_of_its_own(rng):
    rows = pd.concat(series(rng, 60).assign(shop=f"s{k}") for k in range(60))
    assert mr.Regressor().fit(rows, "y").model_.sampling.time == "series"


@pytest.mark.parametrize("repeats", [1, 10])
def test_rows_that_merely_have_dates_are_no_series(repeats, rng):
    found = []
    for _ in range(30):
        rows = pd.concat(
            series(rng, 300 // repeats, 0).assign(shop=f"s{k}") for k in range(repeats)
        )
        found.append(mr.Regressor(regularizer=None).fit(rows, "y").model_.sampling.time)
    assert found.count("independent") >= 29


def test_a_series_is_scored_on_its_latest_rows_unless_told_otherwise(rng, tmp_path):
    rows = series(rng).sample(frac=1, random_state=0)
    result = mr.evaluate(mr.Regressor(), rows, "y")
    assert (result.split, set(rows.index[result.rows])) == ("time", set(range(320, 400)))
    assert mr.evaluate(mr.Regressor(), rows, "y", time=False).split == "random"
    rows.to_csv(path := tmp_path / "days.csv", index=False)
    for time, split in ((None, "time"), (False, "random")):
        assert mr.fit_file(path, "y", hypothesis="linear", time=time).evaluation.split == split
    # Its scores rest on blocks of time, as with a time that is given.
    model = result.refit()
    assert (
        mr.score_model(model, rows, "y").scores
        == mr.score_model(model, rows, "y", time="day").scores
    )


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_intervals_widen_with_the_time_ahead(rng):
    shares = []
    for _ in range(50):
        rows = series(rng, 450, persistence=1)
        past = rows[:300].sample(frac=1, random_state=0)
        shares.append(held(stated := mr.Regressor().fit(past, "y", time="day"), rows[300:]))
    assert np.mean(shares) > 0.8
    lower, upper = mr.Regressor().fit(past, "y").predict_interval(rows[300:])
    assert_allclose((lower, upper), stated.predict_interval(rows[300:]))
    assert (upper - lower)[-1] > 1.5 * (upper - lower)[0]


def test_rows_within_a_series_keep_intervals_of_their_own_width(rng):
    rows = series(rng, 1500, persistence=1).sample(frac=1, random_state=0)
    assert held(mr.Regressor().fit(rows[:700], "y"), rows[700:]) == pytest.approx(0.9, abs=0.04)


def test_bounds_stay_above_the_least_of_a_skewed_target(rng):
    X = rng.normal(size=(6000, 2))
    rows = pd.DataFrame(X, columns=["a", "b"]).assign(y=np.exp(X[:, 0] + rng.normal(size=6000)))
    model = mr.Regressor().fit(rows[:1000], "y")
    assert model.predict_interval(rows)[0].min() >= rows.y[:1000].min()
    assert held(model, rows[1000:]) == pytest.approx(0.9, abs=0.03)
    # A target that is merely positive can still fall.
    line = mr.Regressor().fit(X, 100 + X[:, 0] + rng.normal(size=6000) / 10)
    with pytest.warns(mr.DataWarning, match="far outside"):
        assert line.predict_interval([[-200, 0]])[1] < 0


def test_a_streamed_fit_tunes_on_enough_rows_for_its_columns(rng):
    codes, effects = rng.integers(450, size=(6, 40_000)), 0.08 * rng.normal(size=(6, 450))
    table = pl.DataFrame(
        {f"c{j}": np.char.add("L", row.astype(str)) for j, row in enumerate(codes)}
    )
    y = np.take_along_axis(effects, codes, 1).sum(axis=0) + rng.normal(size=40_000)
    model = mr.Regressor(memory="15MB").fit(table.with_columns(y=y).lazy(), "y")
    # Under the true prior, the strength is the noise's variance over the effects', per row.
    assert 1 / 4 < model.regularizer_.strength * 40_000 * 0.08**2 < 4


def cells_with_counts(rng):
    cells = pd.MultiIndex.from_product([list("abcdefgh"), list("ijklmn"), list("xyz")])
    return cells.to_frame(index=False, name=["a", "b", "c"]), rng.integers(2, 15, len(cells))


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
@pytest.mark.parametrize(
    ("loss", "means"),
    [
        ("gamma", lambda rng, n: rng.gamma(n, 9 / n).round() + 1),
        ("poisson", lambda rng, n: rng.poisson(n / 2) / n),
        ("logistic", lambda rng, n: rng.binomial(n, 0.3) / n),
        ("squared", lambda rng, n: (1000 * rng.normal(size=len(n)) / n**0.5).round()),
    ],
)
def test_the_means_of_cells_show_no_gain_on_noise(loss, means, rng):
    X, counts = cells_with_counts(rng)
    model = mr.Regressor(loss=loss, regularizer=mr.L2(0.01), intervals=False)
    found = mr.evaluate(model, X, means(rng, counts), sample_weight=counts, folds=5, random_state=0)
    assert found.gain.low < 0
    assert not found.model.model_.sampling.is_tabulated


def test_intervals_cover_for_mean_amounts_that_are_weighted_by_their_counts(rng):
    held = []
    for _ in range(25):
        X, counts = cells_with_counts(rng)
        y, model = rng.gamma(counts, 100 / counts), mr.Regressor(loss="gamma", regularizer=None)
        table = mr.coefficient_table(model.fit(X, y, counts), X, y, sample_weight=counts)
        held += [
            p > 0.05 for term, p in zip(table["term"], table["p_value"], strict=True) if "=" in term
        ]
    assert 0.91 < np.mean(held) < 0.99
