"""onnxruntime runs the exported graph, and must predict what the model does."""

import datetime

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import minrisk as mr
from minrisk.layers.activations import ACTIVATIONS

BRIEF = mr.Adam(0.01, epochs=5)
ROLES = {
    "ordinal": {"size": ["S", "M", "L"]},
    "nominal": ["floor"],
    "drop": ["note"],
    "max_levels": 3,
}


def table(rng, rows, towns):
    def sometimes(values):
        return [None if rng.random() < 0.1 else value for value in values.tolist()]

    return pl.DataFrame(
        {
            "town": sometimes(rng.choice(towns, rows)),
            "seconds": sometimes(1.7e9 + 100 * rng.normal(size=rows)),
            "size": sometimes(rng.choice(["S", "M", "L"], rows)),
            "note": ["-"] * rows,
            "prediction": rng.lognormal(size=rows),
            "floor": rng.integers(3, size=rows),
            "member": sometimes(rng.random(rows) < 0.5),
        }
    )


def check(model, X):
    exported = mr.to_onnx(model)
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    feed = {}
    for needed in session.get_inputs():
        if needed.name == "X":
            feed["X"] = X
        elif needed.type == "tensor(string)":
            feed[needed.name] = X[needed.name].cast(pl.String).fill_null("").to_numpy()[:, None]
        else:
            feed[needed.name] = X[needed.name].cast(pl.Float64).to_numpy()[:, None]
    predicted, *probabilities = session.run(None, feed)
    if isinstance(model, mr.Regressor):
        assert_allclose(predicted, model.predict(X), rtol=1e-6, atol=1e-6, strict=True)
        return
    assert predicted.tolist() == model.predict(X).tolist()
    assert len(probabilities) == hasattr(model, "predict_proba")
    for found in probabilities:
        assert_allclose(found, model.predict_proba(X), atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (mr.Regressor(loss="poisson"), np.abs),
        (mr.Regressor(loss=lambda y, z: (y - z) ** 2, solver=BRIEF), lambda z: z[:, None]),
        (mr.Regressor("mlp", max_iter=3), lambda z: 1e6 * np.column_stack([z, z**2])),
        *((mr.Regressor(mr.MLP((5, 4), name), solver=BRIEF), lambda z: z) for name in ACTIVATIONS),
        (mr.Regressor(loss="logistic"), lambda z: np.clip(z, 0, 1)),
        (mr.Regressor(loss="negative_binomial"), lambda z: np.round(np.abs(z))),
        (mr.Regressor(loss=mr.Quantile([0.4, 0.5, 0.6]), regularizer=None), lambda z: z),
        (mr.Classifier(loss="ordinal"), lambda z: np.digitize(z, [0, 1, 2])),
        (mr.Classifier("mlp", "ordinal", max_iter=3), lambda z: z > 1),
        (mr.Classifier(), lambda z: z > 1),
        (mr.Classifier(loss="softmax"), lambda z: 0.5 + (z > 1)),
        (mr.Classifier(loss="hinge"), lambda z: np.digitize(z, [0, 2])),
        (mr.Classifier(multiclass="ova"), lambda z: np.digitize(z, [0, 2])),
        (
            mr.Classifier("mlp", max_iter=3),
            lambda z: np.array(["a", "é", "c"])[np.digitize(z, [0, 2])],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_each_kind_of_model_on_a_table(model, target, rng):
    check_on_a_table(model, target, rng)


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
@pytest.mark.parametrize("reference", [False, True])
@pytest.mark.parametrize("model", [mr.Regressor(), mr.Regressor("mlp", max_iter=3)])
def test_a_table_with_and_without_reference_levels(model, reference, rng):
    check_on_a_table(model, lambda z: z, rng, reference=reference)


def check_on_a_table(model, target, rng, *, reference=False):
    """The new rows have missing and unseen values."""
    X = table(rng, 200, ["Bath", "Köln", "NA", "Rome", "Oslo"])
    z = (
        X["prediction"].to_numpy()
        + (X["size"] == "L").fill_null(False).to_numpy()
        + rng.normal(size=200)
    )
    model.set_params(
        encoder=mr.TableEncoder(**ROLES, drop_reference=reference), random_state=0
    ).fit(X, target(z))
    new = table(rng, 100, ["Bath", "KÖLN", "NA", "n/a", "oslo", "Paris"])
    new[0, "prediction"], new[1, "prediction"], new[2, "floor"], new[3, "floor"] = None, 80, None, 9
    new[4, "size"] = "XL"
    check(model, new)


@pytest.mark.parametrize("encoder", ["auto", None, mr.TableEncoder(nominal=1, drop=2)])
@pytest.mark.parametrize("hypothesis", ["linear", "mlp"])
@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_an_array_is_one_float32_matrix(hypothesis, encoder, rng):
    X = rng.normal(size=(200, 4)).astype(np.float32)
    X[:, 1] = X[:, 1].round()
    model = mr.Regressor(hypothesis, encoder=encoder).fit(X[:100], X[:100].sum(axis=1))
    X[-1, 1] = 7
    if encoder:
        X[-2] = np.nan
    check(model, X)


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
@pytest.mark.parametrize("as_array", [False, True])
def test_a_blend_with_its_target_statistics(as_array, rng):
    def rows(count, shops):
        shop, dose = rng.integers(shops, size=count), rng.integers(30, size=count) / 10
        return pl.DataFrame({"shop": shop, "dose": dose, "tier": rng.integers(6, size=count)})

    X, new = rows(2000, 120), rows(200, 130)
    new = new.with_columns(pl.col("shop").replace(3, None), pl.col("dose") + 0.01)
    y = np.sin(X["shop"].to_numpy() ** 2) + np.sin(X["dose"].to_numpy() * 99 * X["tier"].to_numpy())
    if as_array:
        X, new = (one.to_numpy().astype(np.float32) for one in (X, new))
    encoder = mr.TableEncoder(nominal=[0, 2], max_levels=60)
    model = mr.Regressor("mlp", encoder=encoder, max_iter=4, effort=2, random_state=0).fit(X, y)
    binnings = model.hypothesis_.expansion.statistics.binnings
    assert {binning.edges is None for binning in binnings} == {False, True}
    check(model, new)


@pytest.mark.parametrize("codes", [[20_000_000, 20_000_001, -3], [0.1, 0.7, 2.0]])
@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_an_array_of_float64_stays_that(codes, rng):
    X = np.column_stack([1.7e9 + rng.uniform(0, 600, 90), codes * 30])
    y = (X[:, 0] - 1.7e9) / 60 + np.arange(90) % 3
    model = mr.Regressor(encoder=mr.TableEncoder(nominal=1)).fit(X, y)
    X[:3, 1] = np.nan, 5, codes[0] + 0.5
    check(model, X)


@pytest.mark.parametrize("hypothesis", ["linear", mr.MLP(4)])
@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_padding_and_letter_case_are_ignored_as_in_predict(hypothesis, rng):
    levels = ["New York", "Évry", "McLean", "ab", "AB", " padded", "7"]
    X = pl.DataFrame({"town": levels * 10})
    model = mr.Regressor(hypothesis, max_iter=20).fit(X, np.arange(70) % 7)
    spelt = [" nEW yORK  ", "ÉVrY", "éVRy ", "mclEAN", "Ab", " ab", "PADDED ", " 7.0", "NewYork"]
    for cells in (levels + spelt, [""], ["  ", " n/A"]):
        check(model, pl.DataFrame({"town": cells}))


@pytest.mark.parametrize("drop_reference", [False, True])
@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
def test_pooled_levels_are_not_listed_where_new_ones_join_them(drop_reference):
    names = ["ann"] * 9 + ["bob"] * 7 + ["carol"] * 2 + ["david", "edith"]
    encoder = mr.TableEncoder(max_levels=2, drop_reference=drop_reference)
    model = mr.Regressor(encoder=encoder).fit(pl.DataFrame({"who": names}), np.arange(20))
    check(model, pl.DataFrame({"who": [*names, "fred", None]}))
    exported = mr.to_onnx(model).SerializeToString()
    assert [name.encode() in exported for name in ("bob", "carol", "david")] == [True, False, False]


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_an_exposure_without_a_name_is_an_input_too(rng):
    X, years = rng.normal(size=(50, 2)), rng.uniform(1, 9, 50)
    model = mr.Regressor(loss="poisson").fit(X, rng.poisson(years), exposure=years)
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    (found,) = session.run(None, {"X": X, "exposure": years[:, None]})
    assert_allclose(found, model.predict(X, exposure=years))


@pytest.mark.parametrize("step", ["W-FRI", "MS"])
def test_holidays_within_a_period(step, rng):
    X = pl.DataFrame({"d": pd.date_range("2016", "2022", freq=step).to_numpy().astype("M8[ms]")})
    model = mr.Regressor(regularizer=mr.L2(0.01), encoder=mr.TableEncoder(holidays="US"))
    model.fit(X, rng.normal(size=len(X)))
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    (found,) = session.run(None, {"d": 1.0 * X["d"].dt.epoch("s").to_numpy()[:, None]})
    assert_allclose(found, model.predict(X), atol=1e-9)


def test_a_model_of_sparse_rows_takes_them_dense(rng):
    X = sparse.random_array((100, 20), density=0.2, random_state=rng, dtype=np.float32)
    check(mr.Classifier().fit(X, X.sum(axis=1) > 2), X.toarray())


class Doubled(mr.Loss):
    def __call__(self, y, z):
        return (y - 2 * z) ** 2

    def predict(self, z):
        return 2 * z


DAYS = [datetime.date(2024, 1, day) for day in (1, 2)]


@pytest.mark.parametrize(
    ("model", "cells", "y", "message"),
    [
        (
            mr.Regressor(),
            ["2024-01-01T00:00+01:00", "2024-07-01T00:00+02:00"],
            [0, 1],
            "'c'.*offsets",
        ),
        (
            mr.Regressor(encoder=mr.TableEncoder(text="c")),
            ["a b", "a"],
            [0, 1],
            "'c'.*bag of words",
        ),
        (mr.Regressor(loss=Doubled(), solver=BRIEF), [0, 1], [0, 1], "the loss Doubled"),
        (mr.Classifier(), [0, 1], DAYS, "classes of type date"),
    ],
)
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_what_cannot_be_exported_is_named(model, cells, y, message):
    with pytest.raises(ValueError, match=message):
        mr.to_onnx(model.fit(pl.DataFrame({"c": cells}), y))


def test_remembered_offsets_and_exposure_are_inputs(rng, tmp_path):
    X = pl.DataFrame(rng.uniform(0.5, 2, (80, 3)), ["x", "years", "known"])
    y = rng.poisson(2, 80)
    X.with_columns(y=y).write_csv(path := tmp_path / "table.csv")
    options = {"hypothesis": "linear", "loss": "poisson", "regularizer": None, "holdout": 0}
    check(mr.fit_file(path, "y", exposure="years", offset="known", **options).model, X)
    check(mr.Classifier(regularizer=None).fit(X, y > 1, offset="known"), X)


@pytest.mark.parametrize("hypothesis", ["linear", "mlp"])
def test_interactions_and_monotone_splines(hypothesis, rng):
    X = pl.DataFrame(rng.normal(3, 1, (500, 2)), ["a", "b"]).with_columns(
        town=rng.integers(60, size=500).astype(str), kind=rng.choice(list("xyz"), 500)
    )
    encoder = mr.TableEncoder(interactions=[("kind", "a")], splines="b", nominal="town")
    model = mr.Regressor(hypothesis, regularizer=mr.Monotone("b"), encoder=encoder)
    model.set_params(max_iter=2 if hypothesis == "mlp" else None)
    check(model.fit(X, X["a"] * (X["kind"] == "y") + X["b"] ** 2), X)
