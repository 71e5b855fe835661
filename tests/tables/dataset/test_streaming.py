"""Fits on a polars LazyFrame that is given too little memory."""

import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import minrisk as mr
from minrisk.autodiff.replay.tape import Tape
from minrisk.linalg.streamed_rows import StreamedRows
from minrisk.runtime.partitions.spill import Spilled
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset.budget import rows_per_part
from minrisk.tables.encoding import as_table, summary
from partitioned import (
    EDGES,
    INPUTS,
    REGULARIZERS,
    TARGETS,
    assert_same_optimum,
    awkward_table,
    lazily,
    model_for,
    reshuffled,
)

TABLE = pl.from_pandas(awkward_table())
X = TABLE[INPUTS]
# About 600 rows at a time.
SMALL = {"memory": "400kB"}


@pytest.fixture(autouse=True)
def always_stream(monkeypatch):
    monkeypatch.setattr("minrisk.tables.dataset.budget.fits", lambda cells, memory: memory is None)
    monkeypatch.setattr("minrisk.tables.dataset.budget.PARTS_AT_ONCE", 3)


# Every norm with one output and with several, and every other loss with a smooth and a sparse norm.
PAIRS = [
    (loss, regularizer)
    for loss in TARGETS
    for regularizer in (REGULARIZERS if loss in ("squared", "softmax") else ("none", "l1"))
]


@pytest.mark.parametrize(("loss", "regularizer"), PAIRS)
def test_every_smooth_loss_and_norm_reaches_the_optimum_of_the_fit_in_memory(loss, regularizer):
    model, y = model_for(loss, REGULARIZERS[regularizer], **SMALL), TARGETS[loss]
    streamed = model.fit(TABLE.lazy().select(*INPUTS, y), y)
    assert_same_optimum(streamed, model_for(loss, REGULARIZERS[regularizer]).fit(X, TABLE[y]))
    assert streamed.model_.target.names == [y]


@pytest.mark.parametrize(
    ("model", "y", "extras"),
    [
        (model_for("huber", mr.Bounds(0, {"dose": 0.2})), "amount", {}),
        (model_for("softmax", [mr.Bounds(-0.1, 0.3), mr.GroupLasso(0.02)]), "grade", {}),
        (
            model_for("poisson", mr.L1(0.01)),
            "visits",
            {"sample_weight": "weight", "exposure": "years"},
        ),
        (
            model_for("softmax", mr.L2(0.01), class_weight="balanced"),
            "grade",
            {"sample_weight": "weight"},
        ),
        (model_for("squared", mr.GroupLasso(0.1)), ["amount", "visits"], {}),
        (model_for("logistic", mr.L2(0.01), max_columns=2, threshold=0.7), "bought", {}),
    ],
)
def test_weights_and_targets_come_as_names(model, y, extras):
    arguments = {"y": y, **extras}
    values = {role: TABLE[name] for role, name in arguments.items()}
    in_memory = clone(model).set_params(memory=None).fit(X, **values)
    lazy = TABLE.lazy().select(*INPUTS, pl.col(y), *extras.values())
    assert_same_optimum(model.set_params(**SMALL).fit(lazy, **arguments), in_memory)
    assert model.score(lazy, **arguments) == pytest.approx(model.score(X, **values))
    rates = {"exposure": 1} if "exposure" in extras else {}
    found, expected = (model.predict(rows, **rates).ravel().tolist() for rows in (lazy, X))
    assert found == pytest.approx(expected)


def test_a_small_lazy_frame_is_fitted_in_memory_with_all_that_allows():
    model = mr.Regressor(loss="absolute", cv=2).fit(
        TABLE.lazy().select(*INPUTS, "amount"), "amount"
    )
    assert_array_equal(model.coef_, clone(model).fit(X, TABLE["amount"]).coef_)
    assert_allclose(model.predict_interval(X.lazy()), model.predict_interval(X))


@pytest.mark.filterwarnings("ignore:.*pooled into one")
def test_the_tallies_of_parts_give_the_encoder_of_the_whole(rng):
    rows = EDGES[-1]
    table = X.with_columns(
        store_id=np.arange(rows) // 100,
        code=pl.Series([f"c{i}" for i in range(rows)]),
        stamp=TABLE["day"].dt.strftime("%Y-%m-%dT%H:%M"),
        note=pl.Series(rng.choice(["late parcel", "late again", "fine"], rows)),
        level=pl.Series(rng.choice(["low", "high"], rows), dtype=pl.Enum(["low", "high"])),
        late=pl.Series([None] * 1800 + [True, False] * 300),
        huge=rng.normal(size=rows) * 1e200,
    )
    weights, encoder = rng.random(rows), mr.TableEncoder(text="note", max_levels=3)
    parts = [slice(*ends) for ends in pairwise(EDGES) if ends[0] < ends[1]]
    first, *others = (
        encoder.to_options().summarize(as_table(table[part]), weights[part]) for part in parts
    )
    with pytest.warns(mr.DataWarning, match="'code' looks like an identifier"):
        encoding = encoder.to_options().from_summary(as_table(table), sum(others, first))
    streamed = encoding.matrix(table).toarray()
    with pytest.warns(mr.DataWarning):
        assert_allclose(
            streamed, encoder.fit_transform(table, sample_weight=weights).toarray(), atol=1e-11
        )


def test_what_is_kept_of_a_columns_labels_is_bounded(monkeypatch):
    monkeypatch.setattr(summary, "MAX_UNIQUE", 100)
    monkeypatch.setattr(summary, "SAMPLED_LABELS", 50)
    monkeypatch.setattr(summary, "MAX_LABELS", 500)
    lazy = X.with_columns(key=pl.Series([f"k{i}" for i in range(len(X))]), y=TABLE["amount"]).lazy()
    with pytest.warns(mr.DataWarning, match="'key' looks like an identifier"):
        mr.Regressor(regularizer=None, **SMALL).fit(lazy, "y")
    with pytest.raises(ValueError, match="'key' has too many categories to stream"):
        mr.Regressor(encoder=mr.TableEncoder(nominal="key"), **SMALL).fit(lazy, "y")


@pytest.mark.parametrize("regularizer", [mr.L2(), mr.L1()])
def test_a_tuned_strength_predicts_as_well_as_in_memory(regularizer, rng):
    X = rng.normal(size=(4600, 60))
    y = X[:, :4].sum(axis=1) / 2 + rng.logistic(size=4600) > 0
    frame = pl.DataFrame(X)
    losses = [
        mr.score_model(
            mr.Classifier(regularizer=regularizer, **memory).fit(*lazily(frame[:600], y[:600])),
            frame[600:],
            y[600:],
        )
        .scores["log_loss"]
        .value
        for memory in (SMALL, {})
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


@pytest.mark.parametrize("regularizer", [None, mr.L2(1e-4), mr.L1(1e-3)])
def test_tall_data_takes_few_passes_since_a_sample_gives_the_start(regularizer, rng, monkeypatch):
    frame = pl.DataFrame(rng.normal(size=(40_000, 3)))
    y, passes, reduce = (
        frame.sum_horizontal().to_numpy() + rng.logistic(size=40_000) > 0,
        [],
        StreamedRows.reduce,
    )
    monkeypatch.setattr(
        StreamedRows, "reduce", lambda rows, f: passes.append(rows.count) or reduce(rows, f)
    )
    model = mr.Classifier(regularizer=regularizer, memory="5MB").fit(*lazily(frame, y))
    assert passes.count(40_000) <= 5
    assert_same_optimum(model, mr.Classifier(regularizer=regularizer).fit(frame, y))


@pytest.mark.parametrize("regularizer", [mr.L2(0.01), mr.L1(0.003)])
def test_wide_models_stream_too(regularizer, rng, monkeypatch):
    monkeypatch.setattr("minrisk.solvers.convex.dispatch.MAX_UNKNOWNS", 100)
    frame, y = pl.DataFrame(rng.normal(size=(500, 220))), rng.integers(2, size=500)
    model = mr.Classifier(regularizer=regularizer, memory="4MB").fit(*lazily(frame, y))
    assert_same_optimum(model, mr.Classifier(regularizer=regularizer).fit(frame, y))


def test_separation_is_found():
    table = X.with_columns(clue=pl.Series(np.arange(len(X)) < 150))
    with pytest.warns(UserWarning, match="No minimiser.*'clue'"):
        mr.Classifier(regularizer=None, **SMALL).fit(*lazily(table, TABLE["bought"]))


@pytest.mark.parametrize(
    "solver", [mr.GD(0.3, 5, momentum=0.5), mr.GD(0.3, 5, sam=0.05, schedule="cosine")]
)
def test_gradient_descent_takes_the_same_steps(solver):
    streamed, in_memory = (
        mr.Classifier(regularizer=mr.GroupLasso(0.01), solver=solver, **memory).fit(
            *lazily(X, TABLE["grade"])
        )
        for memory in (SMALL, {})
    )
    assert_allclose(streamed.coef_, in_memory.coef_, rtol=1e-9, atol=1e-12)
    assert_allclose(streamed.result_.history["objective"], in_memory.result_.history["objective"])
    assert streamed.result_.objective == pytest.approx(in_memory.result_.objective)


@pytest.mark.parametrize(
    "model",
    [
        mr.Classifier("mlp", max_iter=8, effort=0.1),
        mr.Regressor("mlp", max_iter=8, effort=0.1),
        mr.Regressor(mr.MLP(32), "absolute", mr.Dropout(0.05), max_iter=8),
        mr.Classifier(
            loss="hinge", solver=mr.SGD(0.05, epochs=4, schedule="linear", stop="validation")
        ),
    ],
    ids=["classes", "quantities", "plain", "hinge"],
)
def test_a_streamed_descent_on_sorted_rows_is_as_good_as_one_in_memory(model, rng):
    X = rng.normal(size=(26_000, 3))
    y = 100 * (X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=26_000))
    y = np.digitize(y, [-70, 70]) if isinstance(model, mr.Classifier) else y
    frame, order = pl.DataFrame(X), np.argsort(y[:6000], kind="stable")
    errors = [
        1
        - model.set_params(memory=memory, random_state=0)
        .fit(*lazily(frame[order], y[order]))
        .score(frame[6000:], y[6000:])
        for memory in ("1MB", None)
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.03)


@pytest.mark.parametrize("batch_size", [7, 64, 500])
@pytest.mark.parametrize("levels", [3, 300])
def test_an_epoch_uses_each_row_once_in_as_many_steps_as_in_memory(
    batch_size, levels, monkeypatch, rng
):
    """At a rate of next to 0, its steps' losses add up to that of all rows."""
    monkeypatch.setattr("minrisk.tables.encoding.interactions.LARGE_ENTRIES", 0)
    table = pl.DataFrame({name: rng.normal(size=2003) for name in "xy"})
    table = table.with_columns(w=rng.random(2003), site=rng.integers(levels, size=2003))
    encoder, steps = mr.TableEncoder(nominal="site", interactions=[("x", "site")]), []
    solver = mr.SGD(1e-30, batch_size=batch_size, epochs=2, callback=steps.append)
    model = mr.Regressor(mr.MLP(4), solver=solver, encoder=encoder, memory="100kB")
    with silenced():
        model.fit(table.lazy(), "y", sample_weight="w")
        errors = model.predict(table.drop("y", "w")) - table["y"].to_numpy()
    assert len(steps) == 2 * -(-2003 // batch_size)
    expected = model.loss_.values(errors[:, None], np.zeros((2003, 1)))[:, 0]
    losses = [*model.result_.history["training_loss"], model.result_.objective]
    assert_allclose(losses, np.average(expected, weights=table["w"]), rtol=1e-5)


def test_the_cost_of_a_streamed_epoch_does_not_grow_with_the_square_of_the_parts(monkeypatch, rng):
    """Each block is read once, and no tape is recorded again."""
    counts = Counter()

    def counting(kind, name):
        method = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *all: counts.update([kind]) or method(*all))

    counting(Spilled, "load")
    counting(Tape, "__init__")
    rows, totals = lazily(rng.normal(size=(3000, 3)), rng.normal(size=3000)), []
    for epochs in (1, 3):
        mr.Regressor(mr.MLP(4), solver=mr.Adam(epochs=epochs), memory="256kB").fit(*rows)
        totals.append(counts.copy())
        counts.clear()
    assert totals[1] - totals[0] == {Spilled: 2 * -(-3000 // rows_per_part(4, "256kB"))}


def test_the_result_does_not_depend_on_the_threads_and_no_file_is_left(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    one, three = (
        mr.Regressor("mlp", max_iter=2, effort=0.25, n_jobs=jobs, random_state=0, **SMALL).fit(
            *lazily(X, TABLE["amount"])
        )
        for jobs in (1, 3)
    )
    assert_array_equal(one.predict(X), three.predict(X))
    with pytest.raises(ValueError, match="In partition 4: Column 'dose' holds NaN"):
        mr.Regressor(encoder=None, **SMALL).fit(*lazily({"dose": [1.0] * 6000 + [None]}, 1.0))
    assert not list(Path(tmp_path).iterdir())


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (mr.Regressor(loss="absolute", regularizer=None), "absolute loss needs all rows in memory"),
        (mr.Classifier(loss="hinge"), "hinge loss needs all rows in memory"),
        (mr.Regressor(cv=[]), "no splitter"),
        (
            mr.Regressor(mr.MLP(4), regularizer=mr.L2()),
            "tunes a strength only with an exact solver",
        ),
    ],
)
def test_what_cannot_be_streamed_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        model.set_params(**SMALL).fit(*lazily(X, TABLE["grade"] // 2))


def test_bad_lazy_input_is_named():
    with pytest.raises(ValueError, match="size such as '2GB'"):
        mr.Regressor(memory="plenty").fit(*lazily(X, TABLE["amount"]))
    with pytest.raises(ValueError, match="no rows"):
        mr.Regressor(**SMALL).fit(TABLE.lazy().head(0), "amount")
    with pytest.raises(TypeError, match="X is lazy"):
        mr.Regressor(solver=mr.SGD()).partial_fit(X.lazy(), TABLE["amount"])


def test_held_out_scores_are_streamed_and_keep_groups_whole(rng):
    people = np.repeat(np.arange(300), 10)
    X = rng.normal(size=(3000, 2))
    table = pl.DataFrame(X).with_columns(person=people, y=X[:, 0] + rng.normal(size=3000))
    models = {"line": mr.Regressor(**SMALL), "flat": mr.Regressor(regularizer=mr.L1(9.0), **SMALL)}
    result = mr.evaluate(models, table.lazy(), "y", groups="person", holdout=0.3)
    assert (result.chosen, result.sample.count % 10) == ("line", 0)
    assert result.sample.count == pytest.approx(900, rel=0.25)
    for name, truth in {"rmse": 1, "r2": 0.5, "coverage": 0.9}.items():
        assert result.scores[name].value == pytest.approx(truth, abs=0.06)

    model = result.refit()
    streamed, whole = (mr.score_model(model, rows, "y") for rows in (table.lazy(), table))
    for name, score in whole.scores.items():
        assert vars(streamed.scores[name]) == pytest.approx(vars(score))
    with pytest.raises(ValueError, match="A report needs all rows"):
        mr.write_report(result, "report.html")


def test_no_training_row_is_scored_if_each_pass_has_another_order(rng):
    noise = pl.DataFrame(rng.normal(size=(200, 81))).rename({"column_0": "y"})
    shuffled = reshuffled(noise)
    model = mr.Regressor(regularizer=None, memory="300kB")
    # Least squares explains half of the noise that it has seen, and less than none of the rest.
    result = mr.evaluate(model, shuffled, "y", coverage=None)
    assert result.scores["r2"].value < -0.2
    assert_same_optimum(result.refit(), clone(model).fit(noise.drop("y"), noise["y"]))


@pytest.mark.parametrize("seed", range(2))
def test_five_groups_are_enough_to_score_and_calibrate(seed):
    table = TABLE.select("size", "amount", site=pl.int_range(pl.len()) % 5)
    model = mr.Regressor(memory="100kB")
    result = mr.evaluate(model, table.lazy(), "amount", groups="site", random_state=seed)
    assert len(result.predictions) == table.height / 5
    assert result.scores["coverage"].value == pytest.approx(0.9, abs=0.06)


def test_too_few_groups_and_shared_groups_are_named():
    table = TABLE.select("size", "bought", site=pl.int_range(pl.len()) % 2)
    model = mr.Classifier(regularizer=None, memory="50kB")
    with pytest.raises(ValueError, match="too few groups to hold some out: 1 group"):
        mr.evaluate(model, table.lazy().filter(site=0), "bought", groups="site")
    with pytest.warns(mr.DataWarning, match="share 2 groups"):
        mr.evaluate(model, table[-300:], "bought", groups="site", test=(table.lazy(), "bought"))


def test_a_part_may_have_no_exposure_at_all():
    later = pl.int_range(pl.len()) >= 1200
    table = TABLE.select("size", pl.col("visits") * later, pl.col("years") * later)
    model = mr.Regressor(loss="poisson", regularizer=None, memory="100kB")
    in_memory = clone(model).fit(table[["size"]], table["visits"], exposure=table["years"])
    assert_same_optimum(model.fit(table.lazy(), "visits", exposure="years"), in_memory)
    for rows in (table[:1200].lazy(), table[:20].lazy()):
        with pytest.raises(ValueError, match="Every exposure is zero"):
            model.fit(rows, "visits", exposure="years")


def test_a_list_of_one_target_gives_the_shape_that_it_does_in_memory():
    table, model = TABLE.select("size", "amount"), mr.Regressor(regularizer=None, memory="50kB")
    streamed, whole = (model.fit(rows, ["amount"]).predict(X) for rows in (table.lazy(), table))
    assert streamed.shape == whole.shape


@pytest.mark.parametrize("oddity", ["none", "rare column", "twin columns", "far row"])
def test_a_fit_that_starts_from_a_sample_is_not_misled_by_it(oddity, rng):
    A = rng.normal(size=(20_000, 3))
    y = A[:, 0] + rng.logistic(size=len(A)) > 0
    if oddity == "rare column":
        A[:, 2], A[:2, 2], y[:2] = 0, 1, [True, False]
    elif oddity == "twin columns":
        A[:, 2] = A[:, 1]
    elif oddity == "far row":
        A[0, 1:] = 1e6
    model = mr.Classifier(regularizer=None, encoder=None, memory="10MB")
    assert_same_optimum(model.fit(*lazily(A, y)), clone(model).fit(A, y))


@pytest.mark.parametrize("memory", ["100kB", None])
def test_with_a_test_set_the_refit_has_every_training_row(memory):
    table = TABLE.select("size", "amount", site=pl.int_range(pl.len()) % 4)
    model, test = mr.Regressor(regularizer=None, memory=memory), table[:100].with_columns(site=9)
    result = mr.evaluate(model, table.lazy(), "amount", groups="site", test=(test, "amount"))
    assert_same_optimum(result.refit(), clone(model).fit(table[["size"]], table["amount"]))


def test_a_column_may_be_both_an_input_and_the_groups():
    table = TABLE.select("size", "grade", "amount")
    model = mr.Regressor(regularizer=None, **SMALL).fit(table.drop("amount"), table["amount"])
    streamed, whole = (
        mr.score_model(model, rows, "amount", groups="grade", coverage=None).scores["rmse"]
        for rows in (table.lazy(), table)
    )
    assert vars(streamed) == pytest.approx(vars(whole))


@pytest.mark.parametrize("memory", ["1kB", None])
def test_missing_targets_of_a_query_are_refused(memory):
    with pytest.raises(ValueError, match="y is missing"):
        mr.Classifier(memory=memory).fit(*lazily({"x": [1, 2, 3]}, pl.Series(["a", None, "b"])))


def test_a_random_split_of_dated_rows_is_doubted():
    model = mr.Regressor(regularizer=None, **SMALL)
    result = mr.evaluate(model, TABLE.lazy().select("day", "amount"), "amount", coverage=None)
    assert any("held out at random" in check.text for check in result.checks)
