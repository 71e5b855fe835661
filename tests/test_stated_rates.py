"""A quick part of benchmarks/stated_rates.py. Each limit allows for the chance in so few tables."""

import numpy as np
import pytest

import minrisk as mr
import simulated_survival_scores as survival
import stated_rates as rates
from simulated_tables import Setting

DESIGNS = ["independent", "counts", "weights", "groups"]


def mean_of(rate, setting, outcomes, repeats):
    found = []
    for rng in map(np.random.default_rng, range(repeats)):
        table = setting.table(rng)
        model = setting.model().fit(table, "y", **setting.roles)
        found += [at for name, at in outcomes(model, table, rng) if name.startswith(rate)]
    return np.mean(found)


@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
@pytest.mark.parametrize(
    ("design", "signal"), [("independent", 0.0), ("groups", 0.0), *((one, 0.3) for one in DESIGNS)]
)
def test_prediction_intervals(design, signal):
    setting = Setting(rows=100, signal=signal, design=design, groups=15)

    def outcomes(model, table, rng):
        return rates.prediction_intervals(setting, model, setting.table(rng, 1000))

    assert 0.87 < mean_of("prediction", setting, outcomes, 20) < 0.94


@pytest.mark.parametrize(
    "setting",
    [
        Setting(rows=100, columns=10, related=0.9),
        Setting(rows=100, columns=10, signal=0.0, loss="logistic"),
        Setting(columns=4, noise="uneven"),
        Setting(columns=4, noise="heavy", loss="poisson"),
        Setting(columns=4, design="weights"),
        Setting(columns=4, design="groups", groups=12, dependence=0.9),
        Setting(design="counts"),
    ],
    ids=lambda one: f"{one.design}-{one.loss}-{one.noise}",
)
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.ConstantWarning")
def test_coefficient_intervals(setting):
    def outcomes(model, table, rng):
        return rates.coefficients(setting, model, table)

    assert 0.9 < mean_of("coefficient", setting, outcomes, 120 // setting.columns) < 0.995


@pytest.mark.parametrize(
    "setting",
    [
        Setting(rows=200, signal=0.0, loss="logistic"),
        Setting(rows=200, noise="heavy", loss="poisson", design="groups", groups=20),
    ],
    ids=lambda one: one.loss,
)
def test_marginal_effects_bands_and_joint_tests(setting):
    found = rates.measure(setting, [0], 12, "bands")
    assert 0.87 < found["intervals of marginal effects"] <= 1
    assert 0.87 < found["bands of effects"] <= 1
    assert np.mean([rate for name, rate in found.items() if "absent" in name]) < 0.12


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.DriftWarning")
def test_intervals_of_scores_and_of_differences(design, loss, rng):
    setting = Setting(rows=150, signal=1.5, loss=loss, design=design, groups=15)
    table, held = setting.table(rng), []
    models = {"model": setting.model(), "rival": setting.model(regularizer=mr.L2(1.0))}
    models = {name: one.fit(table, "y", **setting.roles) for name, one in models.items()}
    truth = mr.score_model(models, setting.table(rng, 20_000), "y", coverage=None)
    for _ in range(30):
        found = mr.score_model(models, setting.table(rng), "y", coverage=None)
        held.append([at for _, at in rates.of_scores(found, truth)])
    assert np.mean(np.concatenate(held)) > 0.91


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.filterwarnings("ignore::minrisk.runtime.errors.DriftWarning")
def test_false_positives_probabilities_drift_and_cautions(design):
    setting, found = Setting(signal=1.5, loss="logistic", design=design), []
    for rng in map(np.random.default_rng, range(8)):
        table, fresh = setting.table(rng), setting.table(rng, 3000)
        model = setting.model().fit(table, "y", **setting.roles)
        found.append(
            [
                dict(rates.false_positives(setting, table, fresh))["false positives"],
                *dict(rates.probabilities(setting, model, fresh)).values(),
                mr.drift(model, fresh)["drifted"].any(),
                dict(rates.cautions(setting, table))["cautions on sound data"],
            ]
        )
    false_positives, miscalibration, drifted, cautions = np.mean(found, axis=0)
    assert 0.05 < false_positives < 0.135
    assert abs(miscalibration) < 0.04
    assert drifted + cautions <= 1 / 8


@pytest.mark.parametrize(("design", "signal"), [("ties", 0.0), ("pairs", 1.0), ("weights", 0.2)])
def test_intervals_of_a_survival_models_scores(design, signal, monkeypatch):
    monkeypatch.setattr(survival, "FRESH_ROWS", 8000)
    found = survival.measure(survival.Study(design, signal, 100), 0, 20)
    is_alarm = found.rate == "gain without a signal"
    assert 0.89 < found.is_held[~is_alarm].mean() < 0.995
    assert found.is_held[is_alarm].sum() <= 1
