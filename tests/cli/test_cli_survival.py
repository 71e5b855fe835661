"""The time to an event, on the command line."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from commands import predictions, run
from survival_cases import follow_up, roles

FIT = "fit trial.csv --target time --hypothesis linear --regularizer none"


@pytest.fixture
def trial(folder, rng):
    (frame := follow_up(rng, 300, strata=3)).to_csv("trial.csv", index=False)
    return frame


def test_fit_predict_evaluate_describe_and_export(trial):
    expected = mr.Survival(regularizer=None).fit(trial, "time", **roles(trial))
    fit = json.loads(run(f"{FIT} --event event --strata site --folds 3 --json").stdout)
    assert (fit["task"], fit["loss"]) == ("survival", "cox")
    assert [column["name"] for column in fit["columns"]] == ["a", "b", "c"]
    assert fit["held_out"]["linear"]["concordance"] > 0.65
    trial.drop(columns=["time", "event"]).astype(float).to_csv("new.csv", index=False)
    found = predictions("predict trial.minrisk new.csv --times 2,4.5 --reasons 1")
    assert found.columns[:4] == ["relative_hazard", "survival_2", "survival_4.5", "reason_1"]
    assert_allclose(found["relative_hazard"], expected.predict(trial))
    assert_allclose(found[:, 1:3], expected.predict_survival(trial, [2, 4.5]))
    scored = json.loads(run("evaluate trial.minrisk trial.csv --json").stdout)
    assert scored["scores"]["model"]["concordance"] == pytest.approx(expected.score(trial, "time"))
    assert "for each of 3 strata" in run("describe trial.minrisk").stdout
    assert "curves are not exported" in run("export trial.minrisk trial.onnx").stdout
    trial.drop(columns="site").to_csv("new.csv", index=False)
    assert predictions("predict trial.minrisk new.csv").columns == ["relative_hazard"]
    assert "'site'" in run("predict trial.minrisk new.csv --times 2", 1).stderr


@pytest.mark.parametrize(
    ("codes", "option"),
    [(["No", "yes"], ""), ([1, 2], "2"), ([1.0, 0.0], "0"), (["alive", "Dead"], "dead")],
)
def test_any_coding_of_the_event_gives_the_same_model(codes, option, folder, rng):
    frame = follow_up(rng, late=True)
    expected = mr.Survival(regularizer=None).fit(frame, "time", **roles(frame))
    frame.assign(event=np.array(codes)[frame["event"]]).to_csv("trial.csv", index=False)
    stated = f"--event-value {option}" * bool(option)
    run(f"{FIT} --event event {stated} --entry entry --test trial.csv")
    assert_allclose(mr.load("trial.minrisk").coef_, expected.coef_)
    scores = mr.evaluate_file("trial.minrisk", "trial.csv").scores
    assert scores["concordance"].value == pytest.approx(expected.score(frame, "time"))


@pytest.mark.parametrize(
    ("column", "value", "options", "message"),
    [
        ("time", -1, "", "The time 'time' is negative in 1 row: row 7"),
        ("event", 2, "", "holds '0', '1', '2' (see row 7). Say which value is the event with --ev"),
        ("event", None, "", "event 'event' is missing in 1 row: row 7"),
        ("event", 1, "--event-value dead", "event 'event' is never 'dead'. It holds '0', '1'"),
        ("site", None, "--strata site", "The stratum 'site' is missing in 1 row: row 7"),
        ("entry", 99, "--entry entry", "The entry 'entry' is not before 'time' in 1 row: row 7"),
        ("entry", 0, "--task regression", "--event asks for a survival model"),
        ("entry", 0, "--memory 1KB", "--event would need all its rows in memory"),
    ],
)
def test_errors_name_the_column_and_the_rows_of_the_file(column, value, options, message, trial):
    frame = trial.assign(entry=0).astype(object)
    frame.loc[2, "time"], frame.loc[6, column] = None, value
    frame.to_csv("trial.csv", index=False)
    assert message in run(f"{FIT} --event event {options}", 1).stderr


def test_a_file_without_events_is_refused(trial):
    trial.assign(event="no").to_csv("trial.csv", index=False)
    assert "There are no events: 'event' marks" in run(f"{FIT} --event event", 1).stderr


def test_a_censored_time_is_not_taken_for_a_quantity_in_silence(trial):
    assert "give --event event. Otherwise give --task regression" in run(FIT, 1).stderr
    assert "Caution: 'time' looks like the time to" in run(f"{FIT} --task regression").stdout
    assert "Give --event too" in run(f"{FIT} --strata site", 1).stderr


def test_an_effect_that_fades_gets_a_caution(trial, rng):
    assert "No hazard ratio shows a change" in run(f"{FIT} --event event --strata site").stdout
    arm = rng.integers(2, size=300)
    frame = trial.assign(arm=arm, time=rng.weibull(0.6 + 1.4 * arm))
    frame.to_csv("trial.csv", index=False)
    fit = json.loads(run(f"{FIT} --event event --holdout 0 --json").stdout)
    expected = mr.proportional_hazards_test(mr.load("trial.minrisk"), frame, "time")
    assert_allclose([row["p_value"] for row in fit["proportional_hazards"]], expected["p_value"])
    assert "not proportional: the effect of 'arm'" in fit["checks"][0]["text"]


def test_the_report_leads_with_the_scores_of_a_survival_model(trial, brief_training):
    run("fit trial.csv --target time --event event --report page.html --predictions scored.csv")
    page = Path("page.html").read_text()
    assert page.index("concordance") < page.index("Brier") < page.index("Kaplan-Meier")
    assert "RMSE" not in page
    assert page.index("Hazard ratio") < page.index("test of proportional hazards")
    scored = pd.read_csv("scored.csv")
    assert list(scored) == ["row", "time", "event", "relative_hazard"]
    assert_allclose(scored["time"], trial["time"][scored["row"] - 1])
