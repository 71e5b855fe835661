"""The commands on folders of images."""

import json

import numpy as np
import polars as pl
import pytest
from PIL import Image

import minrisk as mr
from commands import predictions, run


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Folders 0, 1 and 2 have a bright top, middle or bottom. One image of 0 is misfiled."""
    home, rng = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for part, count in (("train", 90), ("test", 12)):
        for k in range(count):
            pixels = rng.integers(0, 80, (6, 6), dtype=np.uint8)
            pixels[2 * (k % 3) : 2 * (k % 3) + 2] = 255
            folder = home / "data" / part / str(1 if (part, k) == ("test", 0) else k % 3)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / f"={k}<b>.png")
    (home / "data/train/labels.csv").write_text("a,b\n1,2\n")
    return home


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)


@pytest.fixture(scope="module")
def summary(home):
    pieces = "--regularizer image_flip --solver adam:0.01,epochs=15"
    outputs = f"-o {home}/m.minrisk --report {home}/r.html --predictions {home}/p.csv --json"
    return json.loads(
        run(f"fit {home}/data/train --test {home}/data/test {pieces} {outputs}").stdout
    )


def test_the_inner_folders_can_be_the_classes(summary):
    scores = json.loads(run("evaluate m.minrisk data --label-depth 2 --json").stdout)
    assert scores["rows"] == 102


def test_fit_takes_subfolders_for_classes_and_shows_its_mistakes(summary, home):
    assert (summary["hypothesis"], summary["task"]) == ("cnn", "classification")
    assert (summary["rows"], summary["image_shape"]) == (90, [6, 6])
    assert "1/=0<b>.png" in pl.read_csv("p.csv")["file"]
    page = (home / "r.html").read_text()
    assert page.count("<img ") == 1
    assert "1, taken for 0</b><br>1/=0&lt;b&gt;.png" in page
    assert "x35" not in page


def test_the_other_commands_take_images(summary, home):
    card = json.loads(run("evaluate m.minrisk data/test --json").stdout)
    assert card["scores"]["model"]["accuracy"] == pytest.approx(11 / 12)
    assert "none drifted" in run("drift m.minrisk data/train").stdout
    assert "6 by 6 pixels, grey" in run("describe m.minrisk").stdout
    assert predictions("predict m.minrisk data").height == 102


def test_other_sizes_and_colours_are_brought_to_the_models(summary, home):
    (home / "new").mkdir()
    with Image.open("data/test/2/=2<b>.png") as image:
        image.convert("RGB").resize((90, 60)).save("new/=big.JPG")
        image.save("new/same.png")
    table = predictions("predict m.minrisk new")
    assert table["file", "prediction"].rows() == [("'=big.JPG", 2), ("same.png", 2)]
    alone = predictions("predict m.minrisk new/same.png")
    assert alone.row(0) == pytest.approx(("new/same.png", *table.row(1)[1:]))
    (home / "new/bad.png").write_text("text")
    assert "'bad.png' is damaged" in run("predict m.minrisk new", 1).stderr
    assert predictions("predict m.minrisk new --skip-unreadable").equals(table)


def test_files_are_scaled_for_a_model_of_fractions():
    X, y = mr.read_images("data/train")
    model = mr.Classifier(regularizer=mr.L2(0.1)).fit(X / 255, y)
    found = mr.predict_file(model, "data/train")["probability_1"]
    np.testing.assert_allclose(found, model.predict_proba(X / 255)[:, 1], atol=1e-6)


def test_folders_may_name_a_quantity():
    folders = " ".join(f"data/train/{k}" for k in range(3))
    run(f"fit {folders} --task regression --hypothesis linear --image-size 3x2 --holdout 0")
    assert mr.describe("model.minrisk").summary()["image_shape"] == [3, 2]
    assert mr.evaluate_file("model.minrisk", "data/train").scores["r2"].value > 0.9


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit data", "--test data/test"),
        ("fit data/train/0", "no labels"),
        ("fit data/train --target label", "--target is for tables"),
        ("fit data/train --memory 1kB", "Lower --image-size"),
        ("fit data/train --image-size big", "give pixels"),
        ("fit data/train/labels.csv --target a --image-size 8", "is for images"),
    ],
)
def test_mistakes_are_explained(command, message):
    assert message in run(command, 1).stderr
