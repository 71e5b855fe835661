"""Dates, identifiers and free text; and what prediction says of values unlike training's."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import minrisk as mr
from minrisk.analysis.evaluation.leakage import leaking_columns
from minrisk.tables.encoding import as_table
from minrisk.tables.encoding.input_warnings import combined_warnings


def kinds(frame, **roles):
    return {column.name: column.kind for column in mr.TableEncoder(**roles).fit(frame).columns_}


@pytest.mark.parametrize("container", [pd.DataFrame, pl.DataFrame])
def test_a_trend_and_a_calendar_are_recovered_and_carried_on(container, rng):
    start = datetime.datetime(1968, 1, 1)
    moments = [
        start + datetime.timedelta(hours=int(h)) for h in np.sort(rng.integers(35_000, size=2000))
    ]
    y = [
        (m - start) / datetime.timedelta(100)
        + 5 * (m.weekday() == 6)
        + 3 * (m.month == 12)
        + (m.hour == 8)
        for m in moments
    ]
    model = mr.Regressor(regularizer=None).fit(container({"at": moments[:1500]}), y[:1500])
    assert_allclose(model.predict(container({"at": moments[1500:]})), y[1500:], atol=1e-6)
    effects = dict(zip(model.encoder_.get_feature_names_out(), model.coef_, strict=True))
    assert_allclose(
        [effects[n] for n in ("at", "at weekday=Sun", "at month=Dec", "at hour=8")], [0.01, 5, 3, 1]
    )


@pytest.mark.parametrize(
    ("step", "periods", "cycles"),
    [
        ("D", 5, []),
        ("D", 365, ["weekday"]),
        ("MS", 60, ["month"]),
        ("W", 150, ["month"]),
        ("h", 72, ["hour"]),
        ("YS", 50, []),
    ],
)
def test_only_cycles_that_the_dates_cover_are_used(step, periods, cycles):
    frame = pd.DataFrame({"t": pd.date_range("2020-01-01", periods=periods, freq=step)})
    assert [part.name for part in mr.TableEncoder().fit(frame).columns_[0].calendar] == [
        f"t {c}" for c in cycles
    ]
    assert mr.TableEncoder(calendar=False).fit_transform(frame).shape == (periods, 1)


def test_a_missing_date_has_no_weekday_and_a_new_weekday_is_reported():
    days = [*pd.bdate_range("2024-01-01", periods=30), pd.NaT]
    encoder = mr.TableEncoder().fit(frame := pd.DataFrame({"t": days}))
    assert_array_equal(encoder.transform(frame)[-1], [0, 1, 0, 0, 0, 0, 0])
    with pytest.warns(mr.DataWarning, match=r"'t weekday' has values not seen.*'Sat' \(1 row\)"):
        encoder.transform(pd.DataFrame({"t": ["2024-01-06"]}))


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("who", [f"a{i}x" for i in range(50)], "identifier"),
        ("PassengerId", range(50), "identifier"),
        ("order_no", range(50), "identifier"),
        ("Unnamed: 0", range(50), "identifier"),
        ("remark", [f"it went well, {i // 2 + 1} times" for i in range(50)], "free text"),
    ],
)
def test_identifiers_and_free_text_are_left_out_unless_given_a_role(name, cells, kind):
    frame = pd.DataFrame({name: cells, "x": np.arange(50)})
    with pytest.warns(mr.DataWarning, match=f"{name!r} .* is left out. To use it"):
        encoder = mr.TableEncoder().fit(frame)
    assert encoder.columns_[0].kind == kind
    assert encoder.transform(frame[["x"]]).shape == (50, 1)
    assert kinds(frame, nominal=name)[name] == "nominal"


def test_a_column_with_no_values_cannot_sway_later_predictions():
    with pytest.warns(mr.DataWarning, match="'x1' has no values"):
        model = mr.Regressor(mr.MLP(4)).fit([[0, np.nan], [1, np.nan]], [0, 1])
    assert model.predict([[1, 500]]) == model.predict([[1, np.nan]])


def test_what_only_resembles_an_identifier_is_kept():
    frame = {"year": range(1950, 2000), "paid": range(50), "store_id": np.arange(50) % 5}
    frame |= {"zip": [f"{i % 25 * 999:05}" for i in range(50)], "index": np.arange(50) / 3}
    assert list(kinds(pd.DataFrame(frame)).values()) == [
        "real",
        "real",
        "nominal",
        "nominal",
        "real",
    ]


@pytest.mark.filterwarnings("ignore:.*identifier")
def test_a_table_of_identifiers_alone_is_refused():
    with pytest.raises(ValueError, match="No column is left"):
        kinds(pd.DataFrame({"id": range(50)}))


def test_a_bag_of_words_marks_the_words_that_rows_share():
    frame = pl.DataFrame({"t": ["WIN cash!", "win win, Café", "cafe\u0301 東京", "東 cash!", None]})
    encoder = mr.TableEncoder(text="t", tfidf=False)
    matrix = encoder.fit_transform(frame)
    assert encoder.get_feature_names_out().tolist() == [
        f"t has {w}" for w in ("!", "café", "cash", "win", "東")
    ]
    assert sparse.issparse(matrix)
    assert_array_equal(
        matrix.toarray(),
        [[1, 0, 1, 1, 0], [0, 1, 0, 1, 0], [0, 1, 0, 0, 1], [1, 0, 1, 0, 1], [0] * 5],
    )
    with pytest.warns(mr.DataWarning, match="The rarest 3, with 55% of all uses, are left out"):
        assert encoder.set_params(max_words=2).fit_transform(frame).shape == (5, 2)


@pytest.mark.parametrize("hypothesis", ["linear", "mlp"])
def test_words_and_numbers_train_together(hypothesis, rng):
    spam, size = rng.random(600) < 0.5, rng.normal(size=600)
    texts = [" ".join([*rng.choice(list("abcdefghij"), 4), "prize" * bool(s)]) for s in spam]
    X, y = pl.DataFrame({"text": texts, "size": size}), 3 * spam + size
    model = mr.Regressor(hypothesis, encoder=mr.TableEncoder(text="text"), random_state=0)
    assert model.fit(X[:500], y[:500]).score(X[500:], y[500:]) > 0.97


def test_values_far_outside_the_training_range_are_counted():
    encoder = mr.TableEncoder().fit(pd.DataFrame({"kg": [50.0, 90], "ok": [0, 1]}))
    encoder.transform(pd.DataFrame({"kg": [20.0, 120], "ok": [0, 1]}))
    message = r"'kg' \(2 rows; training lay within 49 to 91\), 'ok' \(1 row"
    with pytest.warns(mr.DataWarning, match=message):
        encoder.transform(pd.DataFrame({"kg": [70_000.0, 70, -999], "ok": [0, 2, 1]}))


def test_the_warnings_of_many_batches_are_added_up():
    encoder = mr.TableEncoder().fit([["a"], ["b"]])
    with pytest.warns(mr.DataWarning) as notices, combined_warnings():  # noqa: PT031
        for batch in range(3):
            encoder.transform([["z"], ["z"], *([f"{batch}-{i}"] for i in range(600))])
    (notice,) = notices
    assert "'z' (6 rows)" in str(notice.message)
    assert "and others (1,796 rows)" in str(notice.message)


def test_truth_values_match_however_they_are_spelt():
    words = mr.TableEncoder(nominal=0).fit([["no"], ["yes"]])
    assert_array_equal(words.transform(pd.DataFrame({0: [True, False]})), [[0, 1], [1, 0]])
    flags = mr.TableEncoder().fit([[False], [True]])
    with pytest.warns(mr.DataWarning, match=r"'maybe' \(1 row\)"):
        assert_array_equal(flags.transform([["Yes"], ["N"], ["maybe"]]), [[1], [0], [0.5]])


def test_names_match_in_any_spacing_unless_that_tells_them_apart():
    encoder = mr.TableEncoder(scale=False).fit(
        pd.DataFrame({"WorkDay": [1, 2], "x_1": [1, 2], "x1": [1, 2]})
    )
    assert encoder.transform(pd.DataFrame({"X1": [0], "x_1": [1], "work day": [2]})).tolist() == [
        [2, 1, 0]
    ]
    with pytest.raises(ValueError, match="not here: 'x_1'"):
        encoder.transform(pd.DataFrame({"x1": [1], "WorkDay": [2]}))


@pytest.mark.parametrize("by_class", [True, False])
def test_only_columns_that_give_the_target_away_are_named(by_class, rng):
    y = np.sort(rng.integers(2, size=500) if by_class else rng.lognormal(size=500)).astype(float)
    frame = {
        "strong": y + 0.5 * y.std() * rng.normal(size=500),
        "constant": np.ones(500),
        "group": rng.choice(["a", "b"], 500),
        "copy": np.exp(-y / 9),
        "telling": np.where(y > 0, rng.normal(size=500), np.nan) if by_class else y.round(2),
    }
    table = as_table(pd.DataFrame(frame))
    found = leaking_columns(table, mr.TableEncoder().fit(table).columns_, y, by_class=by_class)
    assert found == ["copy", "telling"]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (np.arange(100) / 7, "looks continuous"),
        ([f"id{i}" for i in range(100)], "looks like an identifier"),
        (np.arange(12_000) // 2, "limit is 5,000"),
    ],
)
def test_a_target_that_is_no_set_of_classes_is_explained(y, message):
    with pytest.raises(ValueError, match=message):
        mr.Classifier().fit(np.zeros((len(y), 1)), y)
