"""What the commands do, from Python."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import minrisk as mr
from commands import run

pytestmark = pytest.mark.usefixtures("folder")


@pytest.mark.filterwarnings("ignore::minrisk.errors.SurpriseWarning")
def test_the_functions_give_what_the_commands_give():
    run("fit penguins.csv --target body_mass_g --hypothesis linear --output theirs")
    run("predict theirs penguins.csv --output theirs.csv")
    with pytest.warns(mr.DataWarning, match="Skipped 2 rows"):
        training = mr.fit_file("penguins.csv", "body_mass_g", hypothesis="linear", output="ours")
    assert_allclose(training.model.coef_, mr.load("theirs").coef_)
    mr.predict_file("ours", "penguins.csv", output="ours.csv")
    assert Path("ours.csv").read_text() == Path("theirs.csv").read_text()
    scores = json.loads(run("evaluate theirs penguins.csv --json").stdout)["scores"]["model"]
    with pytest.warns(mr.DataWarning, match="Skipped 2 rows"):
        assert mr.evaluate_file("ours", "penguins.csv").scores["r2"].value == scores["r2"]


def test_a_model_fitted_in_python_reads_files_as_it_read_its_own():
    rows = [f"{day}/01/2024;{day},5;{2 * day + day % 2}" for day in range(1, 29)]
    Path("all.csv").write_text("\n".join(["day;price;sales", *rows]))
    Path("few.csv").write_text("\n".join(["day;price;sales", *rows[1:3]]))
    model = mr.fit_file("all.csv", "sales", hypothesis="linear", holdout=0).model
    expected = model.predict(mr.read_table("all.csv"))[1:3]
    mr.save(model, "model")
    for source in (model, "model"):
        with pytest.warns(mr.DataWarning, match="read as 2024-01-02, as in training"):
            assert_allclose(mr.predict_file(source, "few.csv")["prediction"], expected)


@pytest.mark.parametrize(
    "options",
    [
        "species --hypothesis mlp",
        "body_mass_g --hypothesis linear --loss huber:100",
        "sex --hypothesis mlp:4 --solver adam --regularizer group_lasso:0.01",
    ],
)
def test_predicting_imports_neither_scikit_learn_nor_numba(options):
    run(f"fit penguins.csv --output model --holdout 0 --target {options}")
    command = [sys.executable, "-X", "importtime", "-m", "minrisk", "predict", "model"]
    done = subprocess.run([*command, "penguins.csv"], capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "polars" in imported
    assert not imported & {"sklearn", "numba"}
