"""The scores of survival models, against their definitions and against peers."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import minrisk as mr
from minrisk.analysis.evaluation.risk_groups import risk_groups
from minrisk.analysis.metrics.survival import SurvivalScorer
from minrisk.analysis.metrics.uncertainty import PairedUnits
from survival_cases import follow_up, negative_log_likelihood, roles

pytestmark = pytest.mark.filterwarnings("ignore::minrisk.DriftWarning")
INPUTS = ["a", "b", "c"]
DESIGNS = [{"ties": False}, {}, {"late": True}, {"strata": 3}, {"late": True, "strata": 30}]


def classical(frame, **arguments):
    return mr.Survival(regularizer=None).fit(frame, "time", **roles(frame) | arguments)


def concordance_by_pairs(frame, hazards, weights=1.0, folds=0):
    time, event = frame["time"].to_numpy(), frame["event"].to_numpy() > 0
    entry = np.asarray(frame.get("entry", 0 * time - 1))
    sets = np.asarray(frame.get("site", 0 * time)) * 100 + folds
    outlasts = (time > time[:, None]) | ((time == time[:, None]) & ~event)
    pairs = event[:, None] & outlasts & (entry < time[:, None]) & (sets == sets[:, None])
    right = (1 + np.sign(np.round(hazards[:, None] - hazards, 9))) / 2
    return np.average(right, weights=pairs * np.outer(weights, weights))


def brier_by_rows(frame, survival, at, weights):
    time, event = frame["time"].to_numpy(), frame["event"].to_numpy() > 0

    def followed(until):
        return np.prod(
            [
                1 - weights @ (gone := ~event & (time == end)) / (weights @ (gone | (time > end)))
                for end in np.unique(time[~event & (time < until)])
            ]
        )

    has_failed, inverse = event & (time <= at), [1 / followed(min(own, at)) for own in time]
    errors = np.where(has_failed, survival**2, (time >= at) * (1 - survival) ** 2)
    return np.average(errors * inverse, weights=weights)


@pytest.mark.parametrize("design", DESIGNS)
def test_concordance_and_the_gain_follow_their_definitions(design, rng):
    frame, weights = follow_up(rng, **design), rng.uniform(0.5, 2, 200) * (rng.random(200) < 0.9)
    frame[INPUTS] = (frame[INPUTS] / [1, 20, 0.2]).round()
    hazards = (model := classical(frame)).predict(frame)
    card = mr.score_model(model, frame, "time", sample_weight=weights)
    expected = concordance_by_pairs(frame, hazards, weights)
    assert card.scores["concordance"].value == pytest.approx(expected)
    assert model.score(frame, "time", sample_weight=weights) == pytest.approx(expected)
    assert card.baseline["concordance"].value == 0.5
    kept, own = frame[weights > 0], weights[weights > 0]
    flat, fitted = (
        negative_log_likelihood(kept, k * np.log(hazards[weights > 0]), own) for k in (0, 1)
    )
    gain = (flat - fitted) / (own @ kept["event"])
    assert card.scores["likelihood_gain"].value == pytest.approx(gain)
    assert card.gain.value == pytest.approx(1 - np.exp(-2 * gain))
    assert ("integrated_brier" in card.scores) == ("late" not in design)


@pytest.mark.parametrize("design", [{"ties": False}, {}, {"strata": 2}])
def test_the_brier_score_follows_its_definition(design, rng):
    frame, weights = follow_up(rng, 80, **design), rng.uniform(0.5, 2, 80)
    model = classical(follow_up(rng, 400, **design))
    card = mr.score_model(model, frame, "time", sample_weight=weights)
    times = [float(name[6:]) for name in card.scores if name.startswith("brier:")]
    assert len(times) > 1
    for at, survival in zip(times, model.predict_survival(frame, times).T, strict=True):
        expected = brier_by_rows(frame, survival, at, weights)
        assert card.scores[f"brier:{at:g}"].value == pytest.approx(expected)
    grid = np.linspace(0, card.summary()["horizon"], 201)[1::2]
    mean = np.mean([card.brier_score(at).value for at in grid])
    assert card.scores["integrated_brier"].value == pytest.approx(mean, rel=0.01)
    with pytest.raises(ValueError, match="No scored row was followed beyond"):
        card.brier_score(1e3)


@pytest.mark.parametrize("design", [{"ties": False}, {}, {"late": True, "strata": 2}])
def test_a_rows_influence_is_the_slope_by_its_weight(design, rng):
    frame, weights = follow_up(rng, 150, **design), rng.uniform(0.5, 2, 150)
    model, move = classical(frame), rng.normal(size=150)

    def scores(weights):
        card = mr.score_model(model, frame, "time", sample_weight=weights)
        scorer, units = SurvivalScorer(model.model_.target, card.sample), np.arange(150)
        return scorer.metrics(card.outcomes, weights, PairedUnits(units, np.ones(150)))

    here, ahead = scores(weights), scores(weights * (1 + 1e-7 * move))
    # Efron's approximation takes the mean of tied weights, so that slope is nearly right.
    for name in here.keys() - {"likelihood_gain"} if design.get("ties", True) else here:
        slope = (ahead[name].value - here[name].value) / 1e-7
        assert here[name].influence @ move == pytest.approx(slope, rel=1e-4), name


def test_counts_are_scored_as_repeated_rows(rng):
    frame, counts = follow_up(rng, strata=2), rng.integers(0, 4, 200)
    model = classical(frame)
    weighted = mr.score_model(model, frame, "time", sample_weight=counts).scores
    repeated = mr.score_model(model, frame.loc[frame.index.repeat(counts)], "time").scores
    assert list(weighted) == list(repeated)
    for name, score in repeated.items():
        assert_allclose([*vars(weighted[name]).values()], [*vars(score).values()], rtol=1e-8)


def test_scores_are_those_of_lifelines():
    lifelines = pytest.importorskip("lifelines")
    rossi = pytest.importorskip("lifelines.datasets").load_rossi()
    peer = lifelines.CoxPHFitter().fit(rossi, "week", "arrest")
    model = mr.Survival(regularizer=None).fit(rossi, "week", event="arrest")
    card = mr.score_model(model, rossi, "week")
    assert card.scores["concordance"].value == pytest.approx(peer.concordance_index_)
    statistic = peer.log_likelihood_ratio_test().test_statistic
    assert card.scores["likelihood_gain"].value == pytest.approx(statistic / 2 / 114)


def test_the_breast_cancer_data_of_lifelines_get_the_scores_of_scikit_survival():
    """Those of its version 0.28. It counts a censoring before an event that is tied with it."""
    study = pytest.importorskip("lifelines.datasets").load_gbsg2()
    model = mr.Survival(regularizer=None).fit(study, "time", event={"cens": 1})
    card = mr.score_model(model, study, "time")
    assert card.scores["concordance"].value == pytest.approx(0.691851, abs=1e-6)
    found = [card.brier_score(days).value for days in (400, 1000, 2000)]
    assert_allclose(found, [0.087714, 0.193481, 0.205077], atol=1e-4)


def test_kaplan_meier_with_late_entry_is_that_of_lifelines(rng):
    frame = follow_up(rng, ties=False, late=True)
    peer = pytest.importorskip("lifelines").KaplanMeierFitter()
    peer.fit(frame["time"], frame["event"], entry=frame["entry"])
    card = mr.score_model(classical(frame), frame, "time")
    (group,) = risk_groups(card.sample, card.outcomes, 1)
    assert_allclose(group.observed, peer.predict(group.times + 1e-9))


@pytest.mark.parametrize("design", [{"ties": False}, {"late": True, "strata": 3}])
def test_a_true_models_curves_follow_those_of_its_risk_groups(design, rng, ax):
    frame = follow_up(rng, 6000, **design)
    result = mr.evaluate(mr.Survival(regularizer=None), frame, "time", folds=2, **roles(frame))
    groups = list(risk_groups(result.sample, result.outcomes, 3))
    assert [group.rows for group in groups] == [2000] * 3
    assert max(np.abs(one.observed - one.predicted).max() for one in groups) < 0.05
    assert groups[0].observed[5] > groups[1].observed[5] > groups[2].observed[5]
    assert_array_equal(
        mr.plots.survival_curves(result, ax, groups=3).lines[0].get_ydata(), groups[0].observed
    )


def test_rows_of_different_folds_are_never_compared(rng):
    frame = follow_up(rng, strata=2)
    result = mr.evaluate(mr.Survival(), frame, "time", folds=4, **roles(frame))
    hazards, folds = result.predictions["relative_hazard"].to_numpy(), result.outcomes.folds
    expected = concordance_by_pairs(frame, hazards, np.ones(200), folds)
    assert result.scores["concordance"].value == pytest.approx(expected)
    gains = [
        negative_log_likelihood(frame[folds == k], sign * np.log(hazards[folds == k]))
        for k in range(4)
        for sign in (0, 1)
    ]
    gain = (sum(gains[::2]) - sum(gains[1::2])) / frame["event"].sum()
    assert result.scores["likelihood_gain"].value == pytest.approx(gain)


def test_validation_chooses_by_the_likelihood_within_each_fold(rng):
    frame = follow_up(rng)
    models = {"flat": mr.Survival(regularizer=mr.L2(1e3)), "plain": mr.Survival(regularizer=None)}
    result = mr.evaluate(models, frame, "time", event="event", test=(follow_up(rng), "time"))
    assert result.chosen == "plain"
    # A fold has 40 rows. Among all 200, each event would cost log 5 more.
    flat = negative_log_likelihood(frame[:40].assign(time=rng.permutation(40)), np.zeros(40)) / 40
    assert result.validation["plain"] < result.validation["flat"] < 1.1 * flat
    assert result.differences["flat"]["likelihood_gain"].low > 0


@pytest.mark.parametrize("folds", [None, 3])
def test_matched_pairs_stay_whole(folds, rng):
    frame = follow_up(rng, 300).assign(site=np.arange(300) // 2)
    result = mr.evaluate(mr.Survival(), frame, "time", folds=folds, **roles(frame))
    keys = frame["site"].to_numpy()[result.rows] * 3 + (result.outcomes.folds if folds else 0)
    assert set(np.unique_counts(keys).counts) == {2}
    assert list(result.scores) == ["concordance", "likelihood_gain"]
    assert "no baseline for these strata" in repr(result)


def test_a_stratum_that_training_lacks_is_still_scored(rng):
    frame = follow_up(rng, strata=2)
    frame.loc[0, "site"] = 9
    result = mr.evaluate(mr.Survival(), frame, "time", folds=3, **roles(frame))
    assert result.scores["integrated_brier"].value < result.baseline["integrated_brier"].value
    assert "1 row of strata that the fit lacked" in repr(result)


@pytest.mark.parametrize("target", ["time", "event"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_column_that_gives_the_outcome_away_is_named(target, rng):
    frame = follow_up(rng, ties=False).assign(copy=lambda f: 3 * f[target])
    checks = mr.evaluate(mr.Survival(), frame, "time", event="event").checks
    assert any(f"{target!r} can be read off 'copy'" in check.text for check in checks)


def test_what_cannot_be_scored_is_refused(rng):
    frame, model = follow_up(rng, strata=2), mr.Survival()
    with pytest.raises(ValueError, match="negative in 1 row: row 200"):
        mr.evaluate(model, frame, frame["time"].mask(frame.index == 199, -1), event="event")
    with pytest.raises(ValueError, match="The time to the event is the target"):
        mr.evaluate(model, frame, frame["time"], time="time", event="event")
    with pytest.raises(ValueError, match="the event must be the name of a column in both"):
        mr.evaluate(model, frame, "time", event=frame["event"], test=(frame, "time"))
    models = {"within": classical(frame), "across": classical(frame, strata=None)}
    with pytest.raises(ValueError, match="Models with different strata cannot be compared"):
        mr.score_model(models, frame, "time")
    with pytest.raises(ValueError, match="there is nothing to compare"):
        mr.score_model(models["within"], frame.assign(event=0), "time")
    with pytest.raises(ValueError, match="needs Survival"):
        mr.score_model(mr.Regressor().fit(frame, "time"), frame, "time", event="event")


def test_the_value_of_an_event_is_remembered(rng, tmp_path):
    frame = follow_up(rng)
    coded = frame.drop(columns="event").assign(censored=1 - frame["event"])
    with pytest.raises(ValueError, match=r"may mark an event.*event=\{'censored': 0\}"):
        mr.Survival().fit(coded, "time", event="censored")
    mr.save(classical(coded, event={"censored": 0}), tmp_path / "model")
    model, expected = mr.load(tmp_path / "model"), classical(frame).score(frame, "time")
    assert model.score(coded, "time") == model.score(coded, "time", "censored") == expected


def test_scikit_learn_searches_with_records(rng):
    frame, cv = follow_up(rng), KFold(3)
    X, y = frame[INPUTS], np.rec.fromarrays([frame["event"] > 0, frame["time"]], names="died, days")
    model = mr.Survival(regularizer=mr.L2(0.01))
    expected = [
        concordance_by_pairs(
            frame.iloc[b], clone(model).fit(X.iloc[a], y[a]).predict(X.iloc[b]), np.ones(len(b))
        )
        for a, b in cv.split(X)
    ]
    assert_allclose(cross_val_score(model, X, y, cv=3), expected)
    grid = {"survival__regularizer__strength": [0.01, 1]}
    search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, cv=3).fit(X, y)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(np.mean(expected))
    assert pickle.loads(pickle.dumps(search)).score(X, y) == search.score(X, y)
    assert "Survival" in model._repr_html_()
    assert "Curves" in search.best_estimator_[-1]._repr_html_()


def test_importance_is_the_rise_in_the_partial_likelihood(rng):
    frame = follow_up(rng, 300, ties=False, strata=2)
    model = classical(frame)
    rises, scores = mr.column_importance(model, frame, "time"), np.log(model.predict(frame))
    shuffled = (model.predict(frame.assign(a=rng.permutation(frame["a"]))) for _ in range(20))
    losses = [negative_log_likelihood(frame, np.log(hazards)) for hazards in shuffled]
    rise = (np.mean(losses) - negative_log_likelihood(frame, scores)) / 300
    assert list(rises) == INPUTS
    assert rises["a"] == pytest.approx(rise, rel=0.15)


def test_explanations_and_the_export_are_of_the_hazard(rng):
    frame = follow_up(rng, late=True, strata=2)
    hazards = (model := classical(frame)).predict(frame)
    assert_allclose(mr.contributions(model, frame).sum_horizontal(), np.log(hazards), atol=1e-9)
    effect = mr.column_effect(model, frame, "a")
    assert_allclose(np.diff(np.log(effect.means[:, 0])), model.coef_[0] * np.diff(effect.values))
    assert not mr.drift(model, frame)["drifted"].any()
    assert repr(mr.describe(model)).startswith("A survival model for 'time'")
    session = pytest.importorskip("onnxruntime").InferenceSession(
        mr.to_onnx(model).SerializeToString()
    )
    (exported,) = session.run(None, {name: frame[[name]].to_numpy() for name in INPUTS})
    assert_allclose(exported, hazards)


def test_curvatures_and_gradients_are_those_of_the_partial_likelihood(rng):
    frame = follow_up(rng, 60, late=True, strata=2)
    X, known = frame[["a"]].to_numpy(), {role: frame[name] for role, name in roles(frame).items()}
    model = mr.Survival(regularizer=mr.L2(0.1), encoder=None).fit(X, frame["time"], **known)
    low, at, high = (
        negative_log_likelihood(frame, X @ (model.coef_ + step)) / 60 for step in (-1e-3, 0, 1e-3)
    )
    found = mr.l2_shrinkage(model, X, frame["time"], **known).curvatures
    assert_allclose(found, (low + high - 2 * at) / 1e-6, rtol=1e-5)
    with pytest.raises(ValueError, match="the cox loss compares rows"):
        mr.loss_slice(model, X, frame["time"], [0, 1], **known)
    network = mr.Survival(
        mr.MLP((1,), "tanh"), regularizer=None, solver=mr.GD(0.1, 2), encoder=None
    )
    network.fit(X, frame["time"], **known)
    size = mr.layer_statistics(network, X, frame["time"], **known).gradients[1]
    hidden = np.tanh(X @ network.coefs_[0] + network.intercepts_[0])[:, 0]
    low, high = (
        negative_log_likelihood(frame, hidden * (network.coefs_[1].item() + step)) / 60
        for step in (-1e-4, 1e-4)
    )
    assert size == pytest.approx(abs(high - low) / 2e-4, rel=1e-3)


def test_a_regression_on_censored_times_gets_a_caution(rng):
    frame = follow_up(rng).rename(columns={"time": "OS_months", "event": "vitalStatus"})

    def is_cautioned(table: pd.DataFrame):
        checks = mr.evaluate(mr.Regressor(), table, "OS_months", coverage=None).checks
        return any("time to an event" in check.text for check in checks)

    assert is_cautioned(frame)
    assert not is_cautioned(frame.rename(columns={"vitalStatus": "marital status"}))
