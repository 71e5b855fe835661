"""Exposure, offsets, weights, and the losses and constraints that go with them."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import minrisk as mr
from commands import predictions, run
from minrisk.cli.specs import parse_loss, parse_orders, parse_pair, parse_regularizers

PLAIN = "--hypothesis linear --regularizer none"
LEVELS = ["No, never", '5" or so', '6", wide']


@pytest.fixture
def policies(folder, rng):
    """Young drivers claim more in a year, but are insured for less time."""
    age, area = rng.uniform(18, 70, 1200), rng.choice(["city", "town", "village"], 1200)
    years = rng.uniform(0.5, 1, 1200) * np.exp(age / 15 - 3)
    claims = rng.poisson(years * np.exp(2 - age / 30 + (area == "city") / 2))
    columns = {"Age": age, "area": area, "years": years, "log_years": np.log(years)}
    table = pl.DataFrame(columns | {"copies": rng.integers(1, 4, 1200), "claims": claims})
    table.write_csv("policies.csv")
    return table


@pytest.mark.parametrize(
    ("role", "streaming"),
    [
        ("--exposure years --drop log_years", "--memory 60KB"),
        ("--offset log_years --drop years", "--memory 60KB"),
        ("--offset log_years --drop years", ""),
    ],
)
def test_a_model_remembers_its_columns_for_each_command(role, streaming, policies):
    options = f"{PLAIN} {role} --weight copies {streaming}"
    run(f"fit policies.csv --target claims --loss poisson {options}")
    frame = policies.to_pandas()
    given = {"exposure": frame.years, "freq_weights": frame.copies}
    peer = smf.glm("claims ~ Age + area", frame, family=sm.families.Poisson(), **given).fit()
    assert mr.load("policies.minrisk").coef_[0] == pytest.approx(peer.params["Age"], rel=1e-3)
    found = predictions("predict policies.minrisk policies.csv --interval 0.9")["prediction"]
    assert_allclose(found, peer.fittedvalues, rtol=1e-3)
    scores = json.loads(run(f"evaluate policies.minrisk policies.csv --json {streaming}").stdout)
    expected = peer.deviance / frame.copies.sum()
    assert scores["scores"]["model"]["deviance"] == pytest.approx(expected, rel=1e-5)


def test_other_files_may_name_the_columns_otherwise_or_lack_them(policies):
    roles = "--exposure years --weight copies --drop log_years --test policies.csv"
    run(f"fit policies.csv --target claims --loss poisson {PLAIN} {roles}")
    counts = predictions("predict policies.minrisk policies.csv")["prediction"]
    policies.rename({"years": "time", "copies": "n"}).write_csv(
        "new.csv", separator=";", decimal_comma=True
    )
    assert_allclose(
        predictions("predict policies.minrisk new.csv --exposure time")["prediction"], counts
    )
    rates = predictions("predict policies.minrisk policies.csv --exposure 1")["prediction"]
    assert_allclose(rates * policies["years"], counts)
    assert "no column 'years'. Give the exposure, or --exposure 1 for rates" in " ".join(
        run("predict policies.minrisk new.csv", 1).stderr.split()
    )
    assert "no column 'tme'" in run("predict policies.minrisk new.csv --exposure tme", 1).stderr
    assert "--exposure" in run("evaluate policies.minrisk new.csv", 1).stderr
    assert "all rows count alike" in " ".join(
        run("evaluate policies.minrisk new.csv --exposure time").stderr.split()
    )
    same = run("evaluate policies.minrisk new.csv --exposure time --weight n").stdout
    assert same == run("evaluate policies.minrisk policies.csv").stdout


def test_terms_references_and_directions_reach_the_files(policies):
    options = "--exposure years --drop log_years --interaction area:copies --reference area=town"
    fit = f"fit policies.csv --target claims --loss negative_binomial --interval 0 {options}"
    output = run(
        f"{fit} --regularizer monotone:decreasing=Age --coefficients w.csv --report r.html"
    )
    assert "dispersion = " in output.stdout
    table = pl.read_csv("w.csv")
    assert table["term"].to_list()[2:] == [
        *("area=city", "area=village", "copies", "area=city:copies", "area=village:copies")
    ]
    assert_allclose(table["ratio"], np.exp(table["estimate"]))


@pytest.mark.usefixtures("brief_training")
def test_an_ordinal_target_and_a_fan_have_their_columns(policies):
    grades = np.array(["Low", "Mid", "High"])[np.minimum(policies["claims"], 2)]
    policies.select("Age", "area", grade=grades).write_csv("grades.csv")
    assert "have no order" in run("fit grades.csv --target grade --loss ordinal", 1).stderr
    run("fit grades.csv --target grade --loss ordinal:Low,Mid,High --effort 0.1 --report r.html")
    assert predictions("predict grades.minrisk grades.csv").columns[1:] == [
        f"probability_{grade}" for grade in ("Low", "Mid", "High")
    ]
    # The command in docs/families.md tunes a fan, and writes its report and predictions.
    fit = f"fit grades.csv --target Age {PLAIN} --loss quantile:0.1,0.5,0.9"
    assert "share below 0.9" in run(fit).stdout
    assert predictions("predict grades.minrisk grades.csv --interval 0.8").columns == [
        *("prediction_0.1", "prediction_0.5", "prediction_0.9", "lower", "upper")
    ]


def test_a_target_outside_the_range_is_named_by_its_row_in_the_file(folder):
    rows = "".join(f"{k},{'' if k == 2 else -1 if k == 7 else k}\n" for k in range(1, 30))
    Path("amounts.csv").write_text("x,y\n" + rows)
    message = run("fit amounts.csv --target y --loss tweedie:1.2", 1).stderr
    assert "negative in 1 row: row 7." in " ".join(message.split())


@pytest.mark.parametrize(
    "option",
    [
        """--target often --loss 'ordinal:"No, never","Yes, rarely","Yes, daily"'""",
        """--target y --ordinal 'often="No, never","Yes, rarely","Yes, daily"'""",
        """--target y --ordinal 'pay=low,"1,000 or so"'""",
        """--target y --interaction '"Age, years",pay'""",
        """--target y --regularizer 'monotone:increasing="Age, years"'""",
        """--target y --regularizer 'bounds:0<="Age, years"<=9'""",
        """--target y --regularizer 'l2:0.1,factors."Age, years"=2'""",
    ],
)
def test_a_name_with_a_comma_is_quoted_and_the_error_says_so(option, folder, rng):
    age = rng.uniform(0, 3, 90)
    often = np.take(["No, never", "Yes, rarely", "Yes, daily"], age.astype(int))
    columns = {"Age, years": age + rng.normal(size=90), "pay": ["low", "1,000 or so"] * 45}
    pl.DataFrame(columns | {"often": often, "y": age}).write_csv("t.csv")
    command = f"fit t.csv --hypothesis linear --holdout 0 --interval 0 {option}"
    command += " --regularizer l2:0.1" * ("l2" not in option)
    run(command)
    assert "goes in double quotes" in run(command.replace('"', ""), status=1).stderr


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (parse_loss("quantile:0.9"), mr.Quantile(0.9)),
        (parse_loss("quantile:q=0.9"), mr.Quantile(0.9)),
        (parse_loss("negative_binomial:0.5"), mr.NegativeBinomial(0.5)),
        (
            parse_regularizers(["l1:rule=1se,factors.Net pay=0.5"]),
            mr.L1(rule="1se", factors={"Net pay": 0.5}),
        ),
        (parse_regularizers(["l2:0.1,center.Age=-2"]), mr.L2(0.1, center={"Age": -2})),
        (
            parse_regularizers(["monotone:increasing=A,b,decreasing=c"]),
            mr.Monotone(["A", "b"], ["c"]),
        ),
        (parse_loss('ordinal:"No, never", 5" or so,"6"", wide"'), mr.Ordinal(LEVELS)),
        (parse_orders(['size="No, never",5" or so,"6"", wide"']), {"size": LEVELS}),
        ([*map(parse_pair, ['"a,b",c', "a,b:c", '"a,b":c'])], [("a,b", "c")] * 3),
        (parse_pair('a,"b:1"'), ("a", "b:1")),
        (parse_regularizers(['monotone:increasing="A,b","c,d"']), mr.Monotone(["A,b", "c,d"], [])),
        (parse_regularizers(['l2:factors."A,b"=2']), mr.L2(factors={"A,b": 2})),
        (parse_regularizers(['l2:exclude="a,b"']), mr.L2(exclude="a,b")),
        (
            parse_regularizers(['bounds:"A,b">=0,"1<=c,d<=2"']),
            mr.Bounds({"A,b": 0.0, "c,d": 1.0}, {"c,d": 2.0}),
        ),
    ],
)
def test_short_forms(found, expected):
    assert repr(found) == repr(expected)


def test_tests_effects_and_curves(policies):
    options = "--loss poisson --exposure years --drop log_years --drop copies --spline Age --robust"
    outputs = "--covariance v.csv --marginal-effects m.csv --coefficients c.csv --report r.html"
    command = f"fit policies.csv --target claims {options} --joint-test Age --joint-test area,Age"
    summary = json.loads(run(f"{command} {outputs} --json").stdout)
    model, robust = mr.load("policies.minrisk"), {"robust": True}
    X, y = policies["Age", "area", "years"], policies["claims"]
    for found, columns in zip(summary["joint_tests"], (["Age"], ["area", "Age"]), strict=True):
        test = mr.joint_test(model, X, y, columns, **robust)
        assert (found["columns"], found["df"], found["method"]) == (columns, test.df, "robust")
        assert_allclose(found["statistic"], test.statistic, rtol=1e-6)
    (spline,), band = summary["splines"], mr.column_effect(model, X, "Age", y=y, **robust).band
    assert spline["test"] == summary["joint_tests"][0]
    assert_allclose(spline["curves"][0]["lower"], band.lower[:, 0], rtol=1e-6)
    effects = mr.marginal_effects(model, X, y, **robust)
    assert_allclose(pl.read_csv("m.csv")["upper"], effects["upper"], rtol=1e-6)
    table, matrix = pl.read_csv("c.csv"), pl.read_csv("v.csv")
    assert matrix.columns[1:] == matrix["term"].to_list() == table["term"].to_list()
    assert_allclose(matrix[:, 1:].to_numpy().diagonal(), table["std_error"] ** 2, rtol=1e-6)
    assert table.drop_nulls("ratio")["term"].to_list() == [
        "(intercept)",
        "area=town",
        "area=village",
    ]
    page = Path("r.html").read_text(encoding="utf-8")
    assert "spline 1" not in page
    assert "Age (a curve, with 4 weights)" in page
    assert "Is the curve flat? F(4, " in page
    text = run(f"{command} --holdout 0").stdout
    assert "Spline of 'Age'. Test that it is flat: F(4, " in text
    assert "Test of no effect of 'area', 'Age': F(6, " in text
