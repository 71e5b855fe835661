"""Images as arrays: their encoding, their checks, "cnn" and augmentation."""

import tracemalloc

import numpy as np
import polars as pl
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import minrisk as mr
from minrisk.layers import Conv2D, Flatten, ReLU

QUICK = mr.Adam(epochs=2)


def bars(count=60, shape=(6, 8), seed=0):
    """A bright row or column on noise, with a corner that is always black."""
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 60, (count, *shape), dtype=np.uint8), np.arange(count) % 2
    for image, is_upright in zip(X, y, strict=True):
        (image.swapaxes(0, 1) if is_upright else image)[rng.integers(1, min(shape[:2]))] = 255
    X[:, 0, 0] = 0
    return X, y


def linear(**arguments):
    return mr.Classifier(regularizer=mr.L2(0.1), **arguments)


@pytest.fixture(scope="module")
def fitted():
    return linear().fit(*bars())


@pytest.mark.parametrize("shape", [(6, 8), (6, 8, 1), (6, 8, 3)])
def test_all_pixels_share_one_centre_and_scale(shape):
    X, _ = bars(shape=shape)
    X[:, 0, 1] = X[:, 0, 1] > 30  # would be an indicator in a table
    weights = np.arange(len(X)) % 3
    repeated = np.repeat(X, weights, axis=0)
    expected = (X.reshape(len(X), -1) - repeated.mean()) / repeated.std()
    encoded = mr.TableEncoder().fit(X, sample_weight=weights).transform(X)
    np.testing.assert_allclose(encoded, expected, atol=1e-5)


def test_a_linear_model_sees_the_flattened_pixels(fitted):
    X, y = bars()
    flat = X.reshape(len(X), -1)
    expected = linear(encoder=mr.TableEncoder(scale="shared")).fit(flat, y).predict_proba(flat)
    for same in (X, flat, X[..., None], list(X), X.tolist(), 1.0 * X, np.asfortranarray(X)):
        np.testing.assert_allclose(fitted.predict_proba(same), expected, atol=1e-4)


@pytest.mark.parametrize("is_frame", [False, True])
def test_a_flat_table_with_an_input_shape_is_encoded_as_images(is_frame):
    X, y = bars()
    flat = X.reshape(len(X), -1)
    flat = pl.DataFrame(flat, [f"p{j}" for j in range(48)]) if is_frame else flat

    def fit(X, **shape):
        network = mr.Network([Conv2D(2, 3), ReLU(), Flatten()], **shape)
        model = mr.Classifier(network, regularizer=mr.ImageFlip(), solver=QUICK, random_state=0)
        return model.fit(X, y).predict_proba(X)

    np.testing.assert_allclose(fit(flat, input_shape=(6, 8)), fit(X), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X[0], r"give X\[None\]"),
        (lambda X: X.swapaxes(1, 2), "like=model"),
        (lambda X: np.stack([X] * 3, axis=-1), "like=model"),
        (lambda X: X[:, None], "channels seem to come first"),
        (lambda X: np.stack([X] * 3, axis=1), "channels seem to come first"),
        (lambda X: X / 255, "from 0 to 1, and those of training from 0 to 255"),
        (lambda X: X[:1] / 127.5 - 1, "Scale the images"),
        (lambda X: X > 100, "Scale the images"),
        (lambda X: X.astype(np.uint16) * 257, "Scale the images"),
        (lambda X: np.where(X == 7, np.nan, X), "NaN or infinite"),
        (lambda X: ["a.png"], "read_images"),
        (lambda X: [X[0], X[1, 1:]], "differ in shape"),
        (lambda X: X.reshape(len(X), -1)[:, 1:], "48 columns"),
    ],
)
def test_images_that_would_be_misread_are_refused(fitted, change, message):
    with pytest.raises(ValueError, match=message):
        fitted.predict(change(bars()[0]))


def test_bytes_are_refused_after_fractions_but_dark_images_pass(fitted):
    X, y = bars()
    with pytest.raises(ValueError, match="from 0 to 255, and those of training from 0 to 1"):
        linear().fit(X / 255, y).predict(X[:1])
    for dark in (0 * X[:1], 0.0 * X[:1], X[:1] // 255, X[:1] / 20, X[:20] // 60):
        assert len(fitted.predict(dark)) == len(dark)


def test_large_images_cost_no_json_and_no_double_copy(tmp_path):
    X, y = bars(40, (64, 64, 3))
    model = mr.Classifier(mr.MLP([2]), solver=mr.Adam(epochs=1)).fit(X, y)
    mr.save(model, path := tmp_path / "m.minrisk")
    assert int.from_bytes(path.read_bytes()[:8], "little") < 20_000
    assert mr.load(path).model_.encoding.inputs.image_shape == (64, 64, 3)
    np.testing.assert_array_equal(mr.load(path).predict_proba(X), model.predict_proba(X))
    tracemalloc.start()
    model.model_.encode(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * X.size


def test_images_pass_through_evaluation_and_scikit_learn(fitted, tmp_path):
    X, y = bars()
    y = X[:, :3].mean(axis=(1, 2)) > X[:, 3:].mean(axis=(1, 2))
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), linear())
    assert cross_val_score(pipeline, 1.0 * X, y, cv=2).mean() > 0.6
    flat = mr.evaluate(linear(encoder=mr.TableEncoder(scale="shared")), X.reshape(60, -1), y)
    assert mr.evaluate(linear(), X, y).scores["accuracy"] == flat.scores["accuracy"]
    parts = mr.contributions(fitted, X[:3]).sum_horizontal()
    np.testing.assert_allclose(parts, fitted.decision_function(X[:3]), atol=1e-6)


def test_images_drift_by_their_brightness(fitted):
    X, _ = bars(seed=1)
    assert not mr.drift(fitted, X)["drifted"].any()
    drifted = dict(mr.drift(fitted, 255 - X)["column", "drifted"].rows())
    assert drifted.keys() == {"brightness", "contrast", "detail"}
    assert drifted["brightness"]
    with pytest.warns(mr.DriftWarning, match="brightness"):
        fitted.predict(255 - X)


def test_cnn_learns_classes_and_quantities():
    (X, y), (new, truth) = bars(120), bars(seed=1)
    model = mr.Classifier("cnn", max_iter=10, random_state=0).fit(X, y)
    assert model.score(new, truth) > 0.9
    assert model.n_iter_ <= 10
    model = mr.Regressor("cnn", max_iter=15, random_state=0).fit(X, 1000 + 50 * y)
    assert model.score(new, 1000 + 50 * truth) > 0.6


def test_cnn_and_augmentation_refuse_a_table():
    X, y = bars()
    with pytest.raises(ValueError, match="'cnn' takes images"):
        mr.Classifier("cnn").fit(X.reshape(60, -1), y)
    with pytest.raises(ValueError, match="ImageShift needs images"):
        mr.Classifier(regularizer=mr.ImageShift()).fit(X.reshape(60, -1), y)
    with pytest.raises(ValueError, match=r"the images have \(6, 8\)"):
        mr.Classifier(regularizer=mr.ImageFlip((8, 6))).fit(X, y)


@pytest.mark.parametrize("fill", [0, 200, "edge"])
def test_augmentations_get_images_in_their_own_shape_and_units(fill):
    X, y = bars(shape=(6, 8, 3))
    seen = []

    def record(images, rng):
        seen.extend(images.round().astype(np.uint8))
        return images

    pieces = [mr.ImageShift(share=1, fill=fill), mr.Augment(record)]
    mr.Classifier(regularizer=pieces, solver=mr.Adam(epochs=1), random_state=0).fit(X, y)
    how = {"mode": "edge"} if fill == "edge" else {"constant_values": fill}
    padded = np.pad(X, [(0, 0), (1, 1), (1, 1), (0, 0)], **how)
    moves = [padded[:, i : i + 6, j : j + 8] for i in range(3) for j in range(3)]
    assert {one.shape for one in seen} == {(6, 8, 3)}
    assert {one.tobytes() for one in seen} <= {one.tobytes() for move in moves for one in move}
    assert {one.tobytes() for one in seen} - {one.tobytes() for one in X}
