import datetime
import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import minrisk as mr
from minrisk import autodiff as ad
from minrisk.io import model_file
from model_files import cases
from model_files.make import answers


@pytest.fixture(scope="module")
def penguins(penguins_csv):
    return mr.read_table(penguins_csv).drop_nulls("body_mass_g")


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.minrisk"
    mr.save(mr.Regressor().fit([[0], [1], [2]], [1, 3, 5]), path)
    return path


def rewrite(path, **changes):
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() | changes
    tensors = safetensors.numpy.load(path.read_bytes())
    metadata["sha256"] = model_file.container.digest(metadata["model"], tensors)
    path.write_bytes(safetensors.numpy.save(tensors, metadata))


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (mr.Classifier(class_weight={"Adelie": 2.0}), "species"),
        (mr.Classifier("mlp", solver=mr.Adam(epochs=2), multiclass="ova"), "species"),
        (
            mr.Classifier(
                encoder=mr.TableEncoder(ordinal={"island": ["Dream", "Biscoe", "Torgersen"]})
            ),
            "year",
        ),
        (mr.Regressor(loss="poisson", regularizer=mr.L2(0.1, exclude=["sex"])), "body_mass_g"),
        (
            mr.Regressor(mr.MLP((4, 3), "silu"), mr.Quantile(0.9), mr.L1(1e-3), mr.SGD(epochs=3)),
            "bill_depth_mm",
        ),
        (mr.Classifier(loss="hinge", regularizer=mr.L1(radius=2)), "species"),
        (mr.Regressor(regularizer=mr.ElasticNet(l1_ratio=0.9), cv=3), "body_mass_g"),
        (mr.Regressor(regularizer=mr.GroupLasso(5.0, [["sex", "year"]])), "body_mass_g"),
        (mr.Regressor("mlp", max_iter=2), "body_mass_g"),
        (
            mr.Classifier(
                mr.MLP(4),
                regularizer=[mr.Dropout(), mr.MaxNorm(), mr.InputNoise()],
                solver=mr.Adam(epochs=2, stop=mr.EarlyStopping(3), average=0.9),
            ),
            "species",
        ),
        (mr.Regressor(max_columns=2, refit=True, cv=2), "body_mass_g"),
        (mr.Regressor(regularizer=None), ["bill_depth_mm", "body_mass_g"]),
    ],
)
@pytest.mark.usefixtures("brief_training")
def test_a_model_comes_back_whole(model, target, penguins, tmp_path):
    X = penguins.drop(target)
    mr.save(model.fit(X, penguins[target]), tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert repr(loaded) == repr(model)
    assert vars(loaded).keys() == vars(model).keys()
    assert repr((loaded.regularizer_, loaded.validation_)) == repr(
        (model.regularizer_, model.validation_)
    )
    assert repr(loaded.result_) == repr(model.result_)
    assert_array_equal(loaded.result_.history["objective"], model.result_.history["objective"])
    assert loaded.encoder_.columns_ == model.encoder_.columns_
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        ["é", "007"],
        [1, "one"],
        [b"a", b"b"],
        [datetime.date(2024, 1, 1), datetime.date(2025, 1, 1)],
        np.array(["2024-01-01", "2025-01-01"], dtype="datetime64[D]"),
    ],
)
def test_labels_keep_their_type(labels, tmp_path):
    model = mr.Classifier(regularizer=mr.L2(0.1)).fit([[0], [1]], labels)
    mr.save(model, tmp_path / "model")
    assert repr(mr.load(tmp_path / "model").classes_) == repr(model.classes_)


class Doubled(mr.Loss):
    def __call__(self, y, z):
        return (y - 2 * z) ** 2

    def predict(self, z):
        return 2 * z


class OwnLine(mr.Linear):
    pass


class OwnEncoder(mr.TableEncoder):
    pass


@pytest.mark.parametrize(
    ("place", "piece"),
    [("loss", Doubled()), ("hypothesis", OwnLine()), ("encoder", OwnEncoder())],
)
def test_code_that_prediction_needs_is_refused_by_name_and_the_old_file_stays(place, piece, saved):
    before = saved.read_bytes()
    model = mr.Regressor(solver=mr.GD(steps=1), **{place: piece})
    with pytest.raises(TypeError, match=rf"model\.{place}, which is a {type(piece).__name__}"):
        mr.save(model.fit([[0], [1]], [0, 1]), saved)
    assert saved.read_bytes() == before


def own_loss(y, z):
    return ad.abs(y - z)


def own_noise(X, rng):
    return X + rng.normal(size=X.shape)


@pytest.mark.parametrize(
    ("arguments", "name"),
    [({"loss": own_loss}, "own_loss"), ({"regularizer": mr.Augment(own_noise)}, "own_noise")],
)
def test_code_that_only_training_needs_is_left_out(arguments, name, saved):
    X, y = [[0], [1]], [0, 1]
    mr.save(model := mr.Regressor(solver=mr.SGD(epochs=3), **arguments).fit(X, y), saved)
    assert_array_equal(mr.load(saved).predict(X), model.predict(X))
    with pytest.raises(ValueError, match=f"trained with {name}"):
        mr.load(saved).fit(X, y)


def test_a_kill_leaves_the_old_file_whole(saved):
    before = saved.read_bytes()
    script = (
        "import dataclasses, os, sys; from minrisk.io.model_file import read_model, save; "
        "model = dataclasses.replace(read_model(sys.argv[1]), conventions={'decimal': 'comma'}); "
        "os.fsync = lambda _: os._exit(9); save(model, sys.argv[1])"
    )
    assert subprocess.run([sys.executable, "-c", script, saved]).returncode == 9
    assert saved.read_bytes() == before


def test_any_changed_byte_is_refused_or_harmless(saved, rng):
    content, expected = saved.read_bytes(), mr.load(saved).predict([[1.5]])
    refused = 0
    for place in rng.integers(len(content), size=400):
        altered = bytearray(content)
        altered[place] ^= 1 << rng.integers(8)
        saved.write_bytes(altered)
        try:
            assert mr.load(saved).predict([[1.5]]) == expected
        except ValueError as error:
            refused += str(error).startswith(str(saved))
    assert refused > 380


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
@pytest.mark.usefixtures("brief_training")
@pytest.mark.parametrize("seed", range(6))
def test_a_model_of_any_table_comes_back_whole(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def words(count):
        return ["".join(rng.choice(list('aZé東 ."\\\n{=😀'), 3)) + "x" for _ in range(count)]

    makers = [
        lambda: rng.normal(size=60) * 10.0 ** rng.integers(-30, 30),
        lambda: np.where(rng.random(60) < rng.choice([0.2, 1]), np.nan, rng.integers(2, size=60)),
        lambda: rng.choice(words(rng.choice([1, 4, 300])), 60),
        lambda: np.datetime64("1960-01-01") + rng.integers(900, size=60),
    ]
    columns = [makers[k]() for k in [0, *rng.integers(4, size=4)]]
    X = pl.DataFrame(dict(zip(words(5), columns, strict=True)))
    estimator, y = [(mr.Regressor, rng.normal(size=60)), (mr.Classifier, rng.choice(words(3), 60))][
        seed % 2
    ]
    hypothesis = ["linear", "mlp", mr.MLP(3)][seed % 3]
    model = estimator(hypothesis, max_iter=2 if seed % 3 else None, random_state=seed).fit(X, y)
    mr.save(model, tmp_path / "model")
    loaded = mr.load(tmp_path / "model")
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert repr(loaded.encoder_.columns_) == repr(model.encoder_.columns_)
    mr.save(loaded, tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "model")


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


@pytest.mark.filterwarnings("ignore::minrisk.DataWarning")
@pytest.mark.parametrize("hypothesis", ["linear", "network", "threshold", "mlp"])
@pytest.mark.parametrize("version", range(1, model_file.FORMAT_VERSION + 1))
def test_files_of_every_format_version_still_predict_the_same(version, hypothesis):
    folder = Path(__file__).parents[1] / "model_files"
    model = mr.load(path := folder / f"v{version}" / f"{hypothesis}.minrisk")
    assert contents(path)["format_version"] == str(version)
    rows = mr.read_table(folder / "rows.csv", like=model)
    assert_allclose(
        answers(model, rows), np.loadtxt(path.with_suffix(".txt")), rtol=1e-9, atol=1e-12
    )


@pytest.mark.parametrize("name", [*cases.cases(), *cases.files()])
@pytest.mark.parametrize("version", range(1, model_file.FORMAT_VERSION + 1))
def test_each_kind_of_column_and_calibration_keeps_its_meaning(version, name, tmp_path):
    model = mr.load(path := cases.HERE / f"v{version}" / f"{name}.minrisk")
    found = cases.answers(model, *cases.rows_for(name, model, tmp_path))[::4]
    assert_allclose(found, np.loadtxt(path.with_suffix(".txt")), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize(
    "name", [*cases.since_format_2(), *cases.described_rows(), *cases.files_with_roles()]
)
@pytest.mark.parametrize("version", range(2, model_file.FORMAT_VERSION + 1))
def test_each_later_kind_of_model_keeps_its_meaning(version, name, tmp_path):
    test_each_kind_of_column_and_calibration_keeps_its_meaning(version, name, tmp_path)


@pytest.mark.parametrize("name", cases.since_format_3())
@pytest.mark.parametrize("version", range(3, model_file.FORMAT_VERSION + 1))
def test_each_kind_of_model_since_format_3_keeps_its_meaning(version, name, tmp_path):
    test_each_kind_of_column_and_calibration_keeps_its_meaning(version, name, tmp_path)


def test_a_full_disk_leaves_the_old_file_whole(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.minrisk"):
        mr.save(mr.Regressor().fit([[0], [1]], [7, 7]), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_truncated_or_altered_file_is_refused(saved, rng):
    content = saved.read_bytes()
    for length in rng.integers(len(content), size=30):
        saved.write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"):
            mr.load(saved)
    saved.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    with pytest.raises(ValueError, match="altered"):
        mr.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, format_version="99")
    with pytest.raises(ValueError, match=r"format version 99.*upgrade"):
        mr.load(saved)


def test_loading_builds_only_our_own_classes(saved):
    rewrite(saved, model=json.dumps({"piece": "Popen", "arguments": {}}))
    with pytest.raises(ValueError, match="cannot be built: 'Popen'"):
        mr.load(saved)
    saved.write_bytes(pickle.dumps(mr.Regressor()))
    with pytest.raises(ValueError, match="not a minrisk model"):
        mr.load(saved)


@pytest.mark.parametrize("dtype", ["timedelta64[s]", "datetime64[D]", np.dtypes.StringDType()])
def test_labels_in_numpys_other_types_and_columns_in_a_set(dtype, tmp_path):
    X, y = np.eye(3), np.arange(3).astype(dtype)
    model = mr.Classifier(regularizer=mr.L2(1e-3), encoder=mr.TableEncoder(real={0, 1})).fit(X, y)
    mr.save(model, tmp_path / "model")
    assert mr.load(tmp_path / "model").predict(X).tolist() == y.tolist()
