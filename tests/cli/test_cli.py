import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import minrisk as mr
from commands import predictions, run
from minrisk.io.tables import delimited

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.parametrize("hypothesis", ["linear", "mlp"])
def test_fit_predict_and_evaluate_a_classifier(hypothesis):
    fitted = run(f"fit penguins.csv --target species --hypothesis {hypothesis} --json")
    summary = json.loads(fitted.stdout)
    assert summary["held_out"][hypothesis]["accuracy"] > 0.95
    assert summary["held_out"]["constant"]["accuracy"] == pytest.approx(152 / 344, abs=0.01)
    assert f"Fitted {hypothesis} on 344 rows" in fitted.stderr

    table, output = (
        mr.read_table("penguins.csv"),
        predictions("predict penguins.minrisk penguins.csv"),
    )
    assert output.columns == [
        "prediction",
        *(f"probability_{s}" for s in ("Adelie", "Chinstrap", "Gentoo")),
    ]
    assert_allclose(output[:, 1:].to_numpy(), mr.load("penguins.minrisk").predict_proba(table))

    scores = json.loads(run("evaluate penguins.minrisk penguins.csv --json").stdout)["scores"]
    assert scores["model"]["accuracy"] == (output["prediction"] == table["species"]).mean()
    log_loss = metrics.log_loss(table["species"], output[:, 1:].to_numpy())
    assert scores["model"]["log_loss"] == pytest.approx(log_loss)


def test_a_regression_skips_rows_with_no_target_and_is_refitted_on_the_rest():
    fitted = run("fit penguins.csv --target body_mass_g --hypothesis linear -o mass")
    assert "Skipped 2 rows" in fitted.stderr
    assert "constant" in fitted.stdout
    table = mr.read_table("penguins.csv").drop_nulls("body_mass_g")
    X, y = table.drop("body_mass_g"), table["body_mass_g"]
    expected = mr.Regressor(random_state=0).fit(X, y).predict(X)
    assert_allclose(mr.load("mass").predict(X), expected)

    scores = json.loads(run("evaluate mass penguins.csv --json").stdout)["scores"]
    assert scores["model"]["rmse"] == pytest.approx(metrics.root_mean_squared_error(y, expected))
    assert scores["model"]["r2"] == pytest.approx(metrics.r2_score(y, expected))
    assert scores["constant"]["rmse"] == pytest.approx(y.std(ddof=0))
    assert predictions("predict mass penguins.csv").height == 344


def test_auto_keeps_the_better_hypothesis_and_the_seed_fixes_the_file(rng):
    x = rng.uniform(-1, 1, 300)
    pl.DataFrame({"x": x, "y": x**2}).write_csv("curve.csv")
    command = "fit curve.csv --target y --interval 0"
    assert json.loads(run(f"{command} --json").stdout)["hypothesis"] == "mlp"
    run(f"{command} --hypothesis mlp --holdout 0 --jobs 1 -o again")
    assert run("predict again curve.csv").stdout == run("predict curve.minrisk curve.csv").stdout


def test_held_out_rows_are_not_trained_on(rng):
    noise = pl.DataFrame(rng.normal(size=(100, 90))).with_columns(y=rng.normal(size=100))
    noise.write_csv("noise.csv")
    fitted = run("fit noise.csv --target y --hypothesis linear --regularizer none --json")
    assert json.loads(fitted.stdout)["held_out"]["linear"]["r2"] < 0


def test_options_state_the_pieces_and_the_roles():
    run(
        "fit penguins.csv --target bill_depth_mm --target bill_length_mm --holdout 0 "
        "--hypothesis mlp:8,4,activation=tanh --loss quantile:0.9 --regularizer l1:1e-4 "
        "--solver sgd:0.05,epochs=3,momentum=0.5 --drop sex --nominal year "
        "--ordinal island=Dream,Biscoe,Torgersen"
    )
    model = mr.load("penguins.minrisk")
    stated = (
        mr.MLP((8, 4), "tanh"),
        mr.Quantile(0.9),
        mr.L1(1e-4),
        mr.SGD(0.05, epochs=3, momentum=0.5),
    )
    assert repr((model.hypothesis, model.loss, model.regularizer, model.solver)) == repr(stated)
    kinds = {column.name: column.kind for column in model.encoder_.columns_}
    assert (kinds["sex"], kinds["year"], kinds["island"]) == ("dropped", "nominal", "ordinal")
    columns = predictions("predict penguins.minrisk penguins.csv").columns
    assert columns == ["prediction_bill_depth_mm", "prediction_bill_length_mm"]


def test_prediction_reads_columns_as_training_did_and_reports_surprises():
    Path("train.csv").write_text("code,y\n" + "1.50,1\nx,5\n1.5,9\n" * 5)
    Path("new.csv").write_text("extra,CODE\n0,1.50\n0,1.5\n0,7\n")
    run("fit train.csv --target y --task regression --hypothesis linear --regularizer none")
    result = run("predict train.minrisk new.csv -o out.csv")
    assert_allclose(pl.read_csv("out.csv")["prediction"][:2], [1, 9])
    assert "warning: Column 'code' has values not seen in training: '7' (1 row)" in result.stderr


def test_labels_cannot_become_formulas():
    Path("odd.csv").write_text("x,y\n" + "0,=1+1\n5,-2\n9,@a\n" * 9)
    run("fit odd.csv --target y --hypothesis linear")
    assert predictions("predict odd.minrisk odd.csv")["prediction"][:3].to_list() == [
        "'=1+1",
        "-2",
        "'@a",
    ]


def test_evaluating_a_class_that_training_never_saw():
    run("fit penguins.csv --target species --hypothesis linear --loss squared_hinge")
    rows = (
        mr.read_table("penguins.csv").head(2).with_columns(species=pl.Series(["ADELIE", "Emperor"]))
    )
    rows.write_csv("new.csv")
    result = run("evaluate penguins.minrisk new.csv --json")
    assert json.loads(result.stdout)["scores"]["model"] == {
        "accuracy": 0.5,
        "balanced_accuracy": 0.5,
    }
    assert "'Emperor' (1 row)" in result.stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit nowhere.csv --target y", "nowhere.csv: No such file"),
        ("fit . --target y", "model: This is a binary file"),
        ("fit penguins.csv --target specie", "penguins.csv: There is no column 'specie'. Did you"),
        ("fit penguins.csv --target sex --task regression", "'sex' must hold plain numbers"),
        ("fit penguins.csv --target species --loss zero_one", "is a metric"),
        (
            "fit penguins.csv --target species --regularizer l3",
            "choose from auto, none, bounds, dropout",
        ),
        ("fit penguins.csv --target species --solver adam:rate=1", "adam takes learning_rate"),
        ("fit penguins.csv --target year --task regression --solver gd:50", "Training diverged"),
        ("fit penguins.csv --target species --holdout 344", "leaves none of the 344 rows"),
        ("fit penguins.csv --target species --time sex", "The time should hold dates"),
        ("fit penguins.csv --target species --group sex", "groups is missing in 11 rows"),
        ("fit penguins.csv --target species --threshold 0.4", "needs two classes"),
        ("fit penguins.csv --target sex --threshold 0.4 --false-positive-rate 0.1", "takes one of"),
        ("fit penguins.csv --target sex --threshold 0.4 --positive x", "class must be 'female'"),
        ("fit penguins.csv --target sex --false-positive-rate 1e-4", "needs 9,999 rows"),
        ("fit penguins.csv --target sex --spline island", "A spline needs three"),
        ("fit penguins.csv --target sex --loss hinge --coefficients c.csv", "is not smooth"),
        ("fit penguins.csv --target sex --test whole.csv", "whole.csv: There is no column 'sex'"),
        ("fit penguins.csv --target sex --report penguins.minrisk", "given for two outputs"),
        ("predict model whole.csv --interval 0.9", "has no intervals"),
        ("predict model whole.csv --interval 90", "between 0 and 1"),
        ("fit penguins.csv --target species -o penguins.csv", "also an input"),
        ("fit penguins.csv --target species -o nowhere/model", "folder nowhere does not exist"),
        ("fit whole.csv --target id", "whole.csv: The target 'id' has 30 distinct values"),
        ("fit whole.csv --target x --task classification", "measurement for --task regression"),
        ("fit whole.csv --target y --drop Y", "is the target"),
        ("fit spoilt.csv --target x", "spoilt.csv: Column 'x' holds numbers, but"),
        (
            "fit spoilt.csv --target y",
            "'oops' in row 32. Correct them, or take them as missing with --missing oops, or leave "
            "them out with --drop-rows 32, or read the column as categories with --nominal x.",
        ),
        ("predict model whole.csv -o out.xls", "the output is CSV, TSV, xlsx or Parquet"),
        ("predict model whole.csv --id di -o out.csv", "There is no column 'di'"),
        ("predict model spoilt.csv -o out.parquet", "'oops' in row 32"),
        ("export whole.csv out.onnx", "not a minrisk model file"),
        ("predict penguins.csv penguins.csv", "penguins.csv is not a minrisk model file"),
        ("predict nowhere penguins.csv", "nowhere: No such file"),
        (
            "predict model penguins.csv",
            "penguins.csv: The model needs columns that are not here: 'x'",
        ),
        ("predict model spoilt.csv", "spoilt.csv: Column 'x' should hold numbers, but has 'oops'"),
        ("evaluate model spoilt.csv", "Pass --target"),
    ],
)
def test_bad_input_ends_with_one_line_and_writes_nothing(command, message):
    rows = [f"row{i},{i}.5,{i % 2}" for i in range(30)]
    Path("spoilt.csv").write_text("\n".join(["id,x,y", *rows, "last,oops,1"]))
    Path("whole.csv").write_text("\n".join(["id,x,y", *rows]))
    mr.save(mr.Regressor().fit(pl.DataFrame({"x": [1.0, 2, 3]}), np.arange(3)), "model")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command, status=1)
    assert result.stderr.splitlines()[-1].startswith("error: ")
    assert message in result.stderr.splitlines()[-1]
    assert not result.stdout
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("stray", ["--test b.csv c.csv", "--drop sex year"])
def test_an_options_second_value_is_not_taken_for_a_file(stray):
    assert "side by side" in run(f"fit penguins.csv --target species {stray}", status=2).stderr


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "minrisk", "fit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--target" in result.stdout
    assert "numpy" not in result.stderr
    assert "polars" not in result.stderr


def test_evaluate_pairs_targets_by_name():
    both = ["--target body_mass_g", "--target bill_depth_mm"]
    run(f"fit penguins.csv {' '.join(both)} --hypothesis linear")
    command = "evaluate penguins.minrisk penguins.csv"
    assert run(f"{command} {' '.join(both[::-1])}").stdout == run(command).stdout
    assert "one --target for each" in run(f"{command} {both[0]}", status=1).stderr


@pytest.mark.parametrize(
    ("option", "regularizer"),
    [
        ("l1:radius=5", mr.L1(radius=5)),
        ("l2:prior_scale=2", mr.L2(prior_scale=2)),
        ("elastic_net:0.01,l1_ratio=0.9", mr.ElasticNet(0.01, 0.9)),
        ("group_lasso", mr.GroupLasso()),
    ],
)
def test_each_form_of_a_regularizer_is_solved_with_a_proof(option, regularizer):
    run(f"fit penguins.csv --target sex --hypothesis linear --holdout 0 --regularizer {option}")
    model = mr.load("penguins.minrisk")
    assert (repr(model.regularizer), model.result_.status) == (repr(regularizer), "optimal")


def test_max_columns_keeps_that_many():
    run("fit penguins.csv --target body_mass_g --max-columns 2 --refit --holdout 0 --interval 0")
    assert mr.load("penguins.minrisk").support_.sum() == 2


def test_regularizers_combine_and_a_solver_can_stop_early():
    options = "--regularizer dropout:0.2 --regularizer l2:1e-4 --solver adam:0.01,stop=validation"
    run(f"fit penguins.csv --target species --holdout 0 {options}")
    model = mr.load("penguins.minrisk")
    assert repr(model.regularizer) == repr([mr.Dropout(0.2), mr.L2(1e-4)])
    assert len(model.result_.history["validation_loss"]) == model.n_iter_


LINEAR = "--hypothesis linear --holdout 0"


def test_an_export_from_a_spreadsheet_gives_the_model_of_the_clean_file():
    clean = mr.read_table("penguins.csv").with_columns(male=pl.col("sex") == "male").drop("sex")
    clean.write_csv("clean.csv")
    messy = clean.with_columns(
        pl.col("male").replace_strict({True: "Yes", False: "No"}, default=None),
        pl.col("island").str.to_uppercase(),
        pl.col("body_mass_g").cast(pl.String).str.replace(r"(\d{3})$", ".$1"),
    ).rename(str.upper)
    text = messy.write_csv(
        separator=";", decimal_comma=True, null_value="n/a", line_terminator="\r\n"
    )
    Path("messy.csv").write_bytes(f"Penguins\r\n\r\n{text}".encode("utf-16"))
    for name in ("clean", "messy"):
        run(f"fit {name}.csv --target species {LINEAR}")
    expected = run("predict clean.minrisk clean.csv").stdout
    for model, rows in (("clean", "messy"), ("messy", "clean"), ("messy", "messy")):
        result = run(f"predict {model}.minrisk {rows}.csv")
        assert (result.stdout, result.stderr) == (expected, "")


def test_prediction_settles_an_ambiguous_file_as_training_did():
    rows = [f"{day}/02/2024;{day},5 kg;{day}" for day in range(1, 29)]
    Path("train.csv").write_text("\n".join(["day;load;y", *rows, "29/02/2024;lost;29"]))
    run(f"fit train.csv --target y --missing lost --regularizer none {LINEAR}")
    result = run(
        "predict train.minrisk -", stdin="day;load;y\n03/02/2024;3,500 kg;?!\n04/02/2024;lost;\n"
    )
    assert pl.read_csv(io.StringIO(result.stdout))["prediction"][0] == pytest.approx(3)
    assert "read as 2024-02-03, as in training" in result.stderr
    assert (
        "is in 'lb', where it was in 'kg'"
        in run("predict train.minrisk -", 1, "day;load\n13/02/2024;7 lb").stderr
    )


def test_fit_says_how_it_took_each_column_and_which_give_the_target_away():
    table = mr.read_table("penguins.csv").with_row_index("id")
    table.with_columns(code=pl.col("species").str.head(1)).write_csv("leaky.csv")
    result = run(f"fit - --target species {LINEAR} --json", stdin=Path("leaky.csv").read_bytes())
    summary = json.loads(result.stdout)
    columns = {column.pop("name"): column for column in summary["columns"]}
    assert columns["sex"] == {"kind": "nominal", "missing": 11, "detail": "'female', 'male'"}
    assert (columns["id"]["kind"], summary["model"]) == ("identifier", "model.minrisk")
    identifier, leak = summary["warnings"]
    assert "--real id" in identifier
    assert "read off 'code' alone" in leak
    assert "  body_mass_g        real        2700 to 6300; 2 missing" in result.stderr


def test_classes_keep_the_files_own_words():
    Path("answers.csv").write_text("x,y\n" + "0,No\n5,Yes\n" * 9)
    run(f"fit answers.csv --target y {LINEAR}")
    assert predictions("predict answers.minrisk answers.csv")["prediction"][:2].to_list() == [
        "No",
        "Yes",
    ]
    scores = json.loads(
        run("evaluate answers.minrisk - --json", stdin="x,y\n0,FALSE\n5,true").stdout
    )
    assert scores["scores"]["model"]["accuracy"] == 1


@pytest.mark.usefixtures("brief_training")
def test_text_is_used_unless_that_is_turned_off():
    rows = [f"message number {i} says {'win' if i % 2 else 'hello'},{i % 2}" for i in range(60)]
    Path("mail.csv").write_text("\n".join(["body,spam", *rows]))
    assert "--text body" in run("fit mail.csv --target spam --no-auto-text", 1).stderr
    summary = json.loads(run("fit mail.csv --target spam --hypothesis linear --json").stdout)
    assert summary["held_out"]["linear"]["accuracy"] == 1


def test_svmlight_files_need_no_target(rng):
    lines = [f"{i % 2 * 2 - 1} {1 + i % 2}:1 {rng.integers(3, 50_000)}:0.5" for i in range(100)]
    Path("rows").write_text("\n".join(lines))
    summary = json.loads(run("fit rows --hypothesis linear --json").stdout)
    assert summary["held_out"]["linear"]["accuracy"] == 1
    output = run("predict rows.minrisk -", stdin="0 2:1\n0 1:1\n").stdout
    assert pl.read_csv(io.StringIO(output))["prediction"].to_list() == [1, -1]
    assert (
        json.loads(run("evaluate rows.minrisk rows --json").stdout)["scores"]["model"]["accuracy"]
        == 1
    )
    run("fit penguins.csv", status=2)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "parquet"])
def test_predictions_stream_with_their_identifiers(suffix, monkeypatch):
    model = mr.Regressor(regularizer=None).fit(
        pl.DataFrame({"x": [0, 1000, 0], "c": list("aab")}), [0, -1000, 0]
    )
    mr.save(model, "model")
    ids = ["007", "NA", "=1+1", "-5", "+44 20", "a,b"] * 500
    pl.DataFrame({"@key": ids, "x": range(3000), "c": ["a", "z"] * 1500}).write_csv("rows.csv")
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    result = run(f"predict model rows.csv --id @KEY -o out.{suffix}")
    assert "'z' (1,500 rows)" in result.stderr
    assert "'x' (799 rows; training lay within 0 to 1100)" in result.stderr
    if suffix == "parquet":
        output = pl.read_parquet("out.parquet")
        assert output["@key"].to_list() == ids
    else:
        output = pl.read_csv(f"out.{suffix}", schema_overrides={"'@key": pl.String})
        assert output["'@key"].to_list() == ["007", "NA", "'=1+1", "-5", "'+44 20", "a,b"] * 500
    assert_allclose(output["prediction"], -np.arange(3000), atol=1e-6)


def test_export_writes_the_models_graph():
    run(f"fit penguins.csv --target species --drop year {LINEAR}")
    summary = json.loads(run("export penguins.minrisk out.onnx --json").stdout)
    assert summary["inputs"] == mr.read_table("penguins.csv").columns[1:-1]
    assert onnx.load("out.onnx") == mr.to_onnx(mr.load("penguins.minrisk"))


def test_a_workbooks_identifiers_stay_whole_numbers_and_a_new_unit_is_asked_about():
    pl.DataFrame({"key": [1001, 1002, 1003], "x": [1.5, 2, 3], "y": [1, 2, 4]}).write_excel(
        "rows.xlsx"
    )
    run(f"fit rows.xlsx --target y --drop key {LINEAR}")
    assert run("predict rows.minrisk rows.xlsx --id key").stdout.splitlines()[1].startswith("1001,")
    for cell, number in (("5%", 0.05), ("2 lb", 2)):
        assert "give --real x" in run("predict rows.minrisk -", 1, f"x\n{cell}\n").stderr
        stated = run("predict rows.minrisk - --real x", stdin=f"x\n{cell}\n").stdout
        assert stated == run("predict rows.minrisk -", stdin=f"x\n{number}\n").stdout
    assert "The unit is ignored" in run("predict rows.minrisk -", stdin="x\n$2\n").stderr
