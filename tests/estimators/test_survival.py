"""Cox's model, against its definition, cvxpy, statsmodels and lifelines."""

import cvxpy as cp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold
from statsmodels.duration.hazard_regression import PHReg

import minrisk as mr
from minrisk import layers
from minrisk.losses import Cox
from survival_cases import follow_up, negative_log_likelihood, risk_sets, roles

INPUTS = ["a", "b", "c"]
DESIGNS = [{"ties": False}, {}, {"late": True}, {"strata": 3}, {"late": True, "strata": 4}]


def classical(frame, **arguments):
    return mr.Survival(regularizer=None).fit(frame, "time", **roles(frame), **arguments)


def likelihood_of(frame, weights):
    zeros = 0.0 * frame["time"]
    columns = frame["event"], frame.get("entry", zeros - 1), frame["time"], frame.get("site", zeros)
    y = np.column_stack([*columns, zeros])
    return Cox().for_rows(y, weights), y


@pytest.mark.parametrize("design", DESIGNS)
def test_the_loss_and_its_derivatives_follow_the_definition(design, rng):
    frame, weights = follow_up(rng, 60, **design), rng.uniform(0.5, 2, 60)
    (loss, y), (z, move) = likelihood_of(frame, weights), rng.normal(size=(2, 60, 1))

    def defined(scores):
        return negative_log_likelihood(frame, scores[:, 0], weights)

    values, slopes, curvature = loss.quadratic_expansion(y, z)
    assert weights @ (values - loss.values(y, move))[:, 0] == pytest.approx(
        defined(z) - defined(move)
    )
    ahead, behind = defined(z + 1e-4 * move), defined(z - 1e-4 * move)
    assert weights @ (slopes * move)[:, 0] == pytest.approx((ahead - behind) / 2e-4, rel=1e-6)
    second = weights @ (move * curvature.hazards.curvature_product(move))[:, 0]
    assert second == pytest.approx((ahead + behind - 2 * defined(z)) / 1e-8, rel=1e-4)


@pytest.mark.parametrize("late", [False, True])
def test_hazards_that_differ_by_hundreds_of_digits_lose_none(late, rng):
    frame = follow_up(rng, 60, late=late, strata=2)
    (loss, y), z = likelihood_of(frame, np.ones(60)), 60 * rng.normal(size=(60, 1))
    rise = (loss.values(y, z) - loss.values(y, 0 * z)).sum()
    defined = negative_log_likelihood(frame, z[:, 0]) - negative_log_likelihood(frame, 0 * z[:, 0])
    assert rise == pytest.approx(defined, rel=1e-12)


@pytest.mark.parametrize("design", DESIGNS)
def test_the_classical_fit_is_that_of_statsmodels(design, rng):
    frame, offset = follow_up(rng, **design), rng.normal(0, 0.3, 200)
    # In statsmodels a row is at risk at its entry already.
    entry = frame["entry"] + 1e-9 if "entry" in frame else None
    known = {"entry": entry, "strata": frame.get("site"), "offset": offset}
    peer = PHReg(frame["time"], frame[INPUTS], frame["event"], ties="efron", **known).fit()
    model = classical(frame, offset=offset)
    assert model.result_.status == "optimal"
    assert_allclose(model.coef_, peer.params, rtol=1e-6)


def test_the_recidivism_data_of_lifelines_give_the_published_coefficients():
    """Fox and Weisberg, Cox proportional-hazards regression for survival data in R."""
    rossi = pytest.importorskip("lifelines.datasets").load_rossi()
    model = mr.Survival(regularizer=None).fit(rossi, "week", event="arrest")
    published = [-0.3794, -0.0574, 0.3139, -0.1498, -0.4337, -0.0849, 0.0915]
    assert_allclose(model.coef_, published, atol=5e-5)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("design", [{}, {"late": True, "strata": 2}])
@pytest.mark.parametrize(
    ("regularizer", "penalty", "limits"),
    [
        (None, lambda w: 0, lambda w: []),
        (mr.L2(0.1), lambda w: 0.05 * cp.sum_squares(w), lambda w: []),
        (mr.L1(0.05), lambda w: 0.05 * cp.norm1(w), lambda w: []),
        (mr.L1(0.05, exclude=[1]), lambda w: 0.05 * cp.norm1(w[[0, 2]]), lambda w: []),
        (mr.L1(radius=0.3), lambda w: 0, lambda w: [cp.norm1(w) <= 0.3]),
        (mr.Bounds(lower=0), lambda w: 0, lambda w: [w >= 0]),
    ],
)
def test_the_gap_is_a_true_bound(design, regularizer, penalty, limits, rng):
    frame, weights = follow_up(rng, 40, **design), rng.uniform(0.5, 2, 40)
    X = ((inputs := frame[INPUTS].to_numpy()) - inputs.mean(axis=0)) / inputs.std(axis=0)
    w, terms = cp.Variable(3), list(risk_sets(frame, weights))
    sums = (own * cp.log_sum_exp(X[row > 0] @ w + np.log(row[row > 0])) for own, row in terms)
    loss = (sum(sums) - (weights * frame["event"].to_numpy()) @ X @ w) / weights.sum()
    optimum = cp.Problem(cp.Minimize(loss + penalty(w)), limits(w)).solve(cp.CLARABEL)
    known = {role: frame[name] for role, name in roles(frame).items()}
    for max_iter in (None, 1, 2):
        model = mr.Survival(regularizer=regularizer, encoder=None, max_iter=max_iter)
        result = model.fit(X, frame["time"], sample_weight=weights, **known).result_
        w.value = model.coef_
        assert -1e-7 <= (loss + penalty(w)).value - optimum <= result.gap + 1e-7
        assert max_iter or (result.status == "optimal" and result.gap < 1e-5)


@pytest.mark.parametrize("norm", [mr.L1, mr.L2, mr.GroupLasso])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_a_path_over_more_columns_than_rows_has_the_single_fits(norm, storage, rng):
    frame = follow_up(rng, 80, strata=2)
    X = np.column_stack([frame["a"], rng.normal(size=(80, 400)) * (rng.random((80, 400)) < 0.3)])
    known, strengths = (
        {"event": frame["event"], "strata": frame["site"]},
        np.geomspace(0.3, 0.03, 9),
    )
    path = mr.regularization_path(
        mr.Survival(regularizer=norm(), encoder=None), storage(X), frame["time"], strengths, **known
    )
    alone = mr.Survival(regularizer=norm(0.03), encoder=None).fit(X, frame["time"], **known)
    assert {result.status for result in [*path.results, alone.result_]} == {"optimal"}
    assert path.results[-1].objective == pytest.approx(alone.result_.objective, abs=3e-6)
    assert np.mean(X @ path.coefs[-1]) + path.intercepts[-1] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("norm", [mr.L1, mr.L2])
def test_tuning_scores_what_a_fold_adds_to_the_partial_likelihood(norm, rng):
    frame, cv = follow_up(rng, 120, late=True, strata=2), KFold(3)
    X, known = frame[INPUTS].to_numpy() / [1, 10, 0.1], roles(frame)

    def fit(regularizer, rows, **arguments):
        own = {role: frame[name][rows].to_numpy() for role, name in known.items()}
        model = mr.Survival(regularizer=regularizer, encoder=None, **arguments)
        return model.fit(X[rows], frame["time"][rows].to_numpy(), **own)

    def validated(strength):
        pairs = ((rows, X @ fit(norm(strength), rows).coef_) for rows, _ in cv.split(X))
        return sum(
            negative_log_likelihood(frame, z) - negative_log_likelihood(frame.iloc[rows], z[rows])
            for rows, z in pairs
        )

    found = fit(norm(), np.arange(120), cv=cv).validation_
    gain = (validated(found.strengths[0]) - validated(found.chosen)) / 120
    assert found.losses[0] - found.losses.min() == pytest.approx(gain, rel=0.02)


@pytest.mark.parametrize("regularizer", [None, mr.L1(0.001), "auto"])
def test_many_rows_with_categories_give_one_fit_on_any_threads(regularizer, rng):
    frame = follow_up(rng, 20_000, ties=False, late=True, strata=3)
    frame["kind"] = pd.Categorical(rng.integers(15, size=20_000))
    one, two = (
        mr.Survival(regularizer=regularizer, n_jobs=n).fit(frame, "time", **roles(frame))
        for n in (1, 2)
    )
    assert one.result_.status == "optimal"
    assert_array_equal(one.coef_, two.coef_)
    assert_allclose(one.coef_[:2], [0.7, -0.04], rtol=0.08)


def test_counts_are_repeated_rows(rng):
    frame, counts = follow_up(rng, 80), rng.integers(0, 4, 80)
    weighted, repeated = (
        classical(frame, sample_weight=counts),
        classical(frame.loc[frame.index.repeat(counts)]),
    )
    assert_allclose(weighted.coef_, repeated.coef_, rtol=1e-7)
    assert_allclose(*(one.predict_survival(frame, [2, 5]) for one in (weighted, repeated)), 1e-7)


def test_splitting_each_follow_up_in_two_changes_nothing(rng):
    frame = follow_up(rng, ties=False)
    cut = frame["time"] * rng.uniform(0.1, 0.9, 200)
    split = pd.concat([frame.assign(entry=0.0, time=cut, event=0), frame.assign(entry=cut)])
    assert_allclose(classical(split).coef_, classical(frame).coef_, rtol=1e-7)


@pytest.mark.parametrize("design", [{}, {"strata": 2}])
def test_curves_are_those_of_lifelines(design, rng):
    frame = follow_up(rng, ties=False, **design)
    model, times = classical(frame), frame["time"].nsmallest(150).iloc[::30].to_numpy()
    peer = pytest.importorskip("lifelines").CoxPHFitter()
    peer.fit(frame, "time", "event", strata=roles(frame).get("strata"))
    # lifelines interpolates between the times of a stratum, so its own steps are looked up.
    curves = peer.predict_survival_function(frame[:8])[range(8)].ffill().fillna(1.0)
    assert_allclose(model.predict_survival(frame[:8], times), curves.loc[times].T, atol=1e-4)
    assert np.log(model.predict(frame)).mean() == pytest.approx(0, abs=1e-12)


def test_tied_events_raise_the_hazard_one_after_another():
    model = mr.Survival(regularizer=mr.L2(1e12))
    model.fit([[0], [1], [0], [1]], [0.1 + 0.2, 0.3, 0.3, 2], event=[1, 1, 0, 0])
    with pytest.warns(mr.DataWarning, match="No row was followed beyond 2"):
        curve = model.predict_survival([[0]], [0, 0.3, 2, 2.1])
    assert_allclose(curve, [[1, *np.exp([-1 / 4 - 1 / 3] * 2), np.nan]])


def test_a_column_that_is_constant_in_each_stratum_gets_no_weight(rng):
    frame = follow_up(rng, strata=4)
    model = classical(frame.assign(size=frame["site"] ** 2 / 7, other=frame["site"] % 2))
    assert model.result_.status == "optimal"
    assert_allclose(model.coef_, [*classical(frame).coef_, 0, 0], atol=1e-7)


@pytest.mark.parametrize("column", ["spared", "leak"])
def test_a_weight_that_grows_for_ever_is_named(column, rng):
    frame = follow_up(rng, ties=False)
    spared = (frame["event"] == 0) & (rng.random(200) < 0.5)
    frame[column] = 1.0 * spared if column == "spared" else frame["time"]
    with pytest.warns(ConvergenceWarning, match=column):
        assert classical(frame).result_.status == "no_minimizer"


def test_gradient_descent_reaches_the_exact_fit(rng):
    frame = follow_up(rng, late=True, strata=3)
    model = mr.Survival(regularizer=None, solver=mr.GD(1.0, 300)).fit(frame, "time", **roles(frame))
    assert_allclose(model.coef_, classical(frame).coef_, rtol=1e-4)


@pytest.mark.parametrize(
    ("hypothesis", "strata"), [("mlp", 0), ("mlp", 400), (mr.MLP((16,)), 0), ("kernel", 0)]
)
def test_nonlinear_models_learn_a_curved_log_hazard(hypothesis, strata, rng, tmp_path):
    X, site = rng.uniform(-2, 2, (800, 2)), np.arange(800) % strata if strata else None
    truth = X[:, 0] ** 2 - 1.33
    time, end = rng.exponential(np.exp(-truth)), rng.exponential(3, 800)
    model = mr.Survival(hypothesis, random_state=0)
    model.fit(X, np.minimum(time, end), event=time < end, strata=site)
    assert np.mean(np.square(np.log(model.predict(X)) - truth)) < (0.35 if strata else 0.08)
    mr.save(model, tmp_path / "model")
    assert_array_equal(mr.load(tmp_path / "model").predict(X), model.predict(X))
    if not strata:
        assert np.abs(model.predict_survival(X, 1.0)[:, 0] - np.exp(-np.exp(truth))).mean() < 0.05


def test_a_saved_model_keeps_its_baselines_and_its_columns(rng, tmp_path):
    frame = follow_up(rng, late=True, strata=3)
    mr.save(model := classical(frame), tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    assert type(loaded) is mr.Survival
    assert_array_equal(
        loaded.predict_survival(frame, [1, 5]), model.predict_survival(frame, [1, 5])
    )
    with pytest.raises(ValueError, match="The fit had no stratum '7'"):
        loaded.predict_survival(frame.assign(site=7), 1)
    with pytest.raises(ValueError, match="Each stratum has its own baseline"):
        loaded.predict_survival(frame[INPUTS], 1)


def test_events_and_times_may_come_in_any_usual_form(rng):
    frame = follow_up(rng)
    expected, fit = classical(frame).coef_, mr.Survival(regularizer=None).fit
    words = np.where(frame["event"], "Yes", "no")
    spelt = frame.assign(event=words, time=pd.to_timedelta(frame["time"], "D"))
    for table in (spelt, pl.from_pandas(spelt)):
        assert_allclose(fit(table, "time", event="event").coef_, expected)
    records = np.rec.fromarrays([frame["event"] > 0, frame["time"]], names="died, days")
    assert_allclose(fit(frame[INPUTS], records).coef_, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": lambda f: f["time"] - 2}, "time is negative in"),
        (
            {"time": lambda f: f["time"].mask(f.index == 3)},
            "time is missing or infinite in 1 row: row 4",
        ),
        ({"time": pd.Timestamp("2020-01-01")}, "lengths of time, such as days, but it holds dates"),
        ({"event": 0}, "There are no events"),
        ({"event": lambda f: f["event"] + 1}, "yes or no, true or false, or 1 or 0, but it holds"),
        ({"event": lambda f: f["event"].map({0: "alive", 1: "dead"})}, "'alive', 'dead'"),
        ({"event": lambda f: f["event"].mask(f.index == 3)}, "'event' is missing in 1 row: row 4"),
        ({"entry": lambda f: f["time"]}, "entry must come before the time"),
        ({"site": lambda f: f["event"].mask(f.index == 3)}, "strata is missing in 1 row"),
    ],
)
def test_bad_outcomes_are_refused_with_their_cause(change, message, rng):
    with pytest.raises(ValueError, match=message):
        classical(follow_up(rng).assign(**change))


def test_the_event_must_be_stated(rng):
    with pytest.raises(ValueError, match=r"Give event.*event=True"):
        mr.Survival().fit(follow_up(rng), "time")


@pytest.mark.parametrize("arguments", [{}, {"max_columns": 2}, {"hypothesis": "kernel"}])
def test_one_event_is_fitted_untuned(arguments, rng):
    frame = follow_up(rng, 60, ties=False)
    event = frame["time"] == frame["time"].nsmallest(20).max()
    model = mr.Survival(**arguments).fit(frame[INPUTS], frame["time"], event=event)
    assert model.result_.status == "optimal"
    assert model.model_.validation is None
    assert model.score(frame[INPUTS], frame["time"], event=event) > 0.5


def test_rows_that_are_never_at_risk_together_are_refused(rng):
    frame = follow_up(rng, 30).assign(site=np.arange(30))
    with pytest.raises(ValueError, match="nothing to compare"):
        classical(frame)


def test_a_row_that_is_never_at_risk_may_hold_anything(rng):
    frame = follow_up(rng, ties=False)
    early = pd.DataFrame({"a": [99999.0], "b": 50.0, "c": 0.0, "time": 0.0, "event": 0})
    assert_allclose(classical(pd.concat([frame, early])).coef_, classical(frame).coef_, rtol=1e-4)


@pytest.mark.parametrize("regularizer", [None, mr.L2(), mr.L1(0.01), mr.L1()])
def test_a_shift_of_a_column_in_each_stratum_changes_nothing(regularizer, rng):
    frame = follow_up(rng, late=True, strata=3)
    results = []
    for shift in 0, 2000:
        X = (frame[INPUTS] / [1, 10, 0.1]).to_numpy() + shift * frame[["site"]].to_numpy()
        model = mr.Survival(regularizer=regularizer, encoder=None)
        given = {role: frame[name] for role, name in roles(frame).items()}
        assert model.fit(X, frame["time"], **given).result_.status == "optimal"
        # Neighbouring strengths are all but tied, so a tuned fit goes by its least loss.
        curve = model.model_.validation
        results.append(curve.losses.min() if curve else model.coef_)
        assert model.coef_[0] > 0.4
    assert_allclose(*results, atol=1e-3)


@pytest.mark.parametrize(
    ("rows", "arguments"),
    [
        (300, {"hypothesis": mr.MLP([64, 64]), "regularizer": mr.Dropout(0.5)}),
        (300, {"hypothesis": mr.Network([layers.Dense(32), layers.BatchNorm(), layers.ReLU()])}),
        (
            1100,
            {
                "hypothesis": mr.MLP([16]),
                "regularizer": mr.Dropout(0.5),
                "solver": mr.Adam(0.02, batch_size=1100),
            },
        ),
    ],
)
def test_noise_in_training_does_not_push_the_scores_down(rows, arguments, rng):
    frame, fresh = (follow_up(rng, size, ties=False, signal=6) for size in (rows, 500))
    model = mr.Survival(**arguments).fit(frame, "time", event="event")
    assert model.score(fresh, "time") > classical(frame).score(fresh, "time") - 0.03
