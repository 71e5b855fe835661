"""Networks of any layers, and users' own code, in the model file and in ONNX."""

import ast
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose, assert_array_equal

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers
from minrisk.io import model_file
from minrisk.io.model_file.schema import PIECES
from minrisk.io.onnx import operations as onnx_forms
from minrisk.io.traced.operations import OPERATIONS
from model_files.networks import HERE, IMAGES, ROWS, Y, fitted, hypotheses, mish

# No prediction uses these: they serve gradients, or statistics of a whole batch.
TRAINING_ONLY = {
    "argmax_pool",
    "at_maxima",
    "average_unpool",
    "conv2d_input_gradient",
    "conv2d_kernel_gradient",
    "max_unpool",
    "placeholder",
    "scatter",
    "silu_vjp",
    "standardize_vjp",
    "variance",
}
OWN_SINE = ad.operation(np.sin, lambda g, out, x: g)


@cache
def sample(name):
    return fitted(*hypotheses()[name])


def reloaded(model, folder):
    mr.save(model, folder / "model.minrisk")
    return mr.load(folder / "model.minrisk")


def exported(model):
    onnx.checker.check_model(proto := mr.to_onnx(model), full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return lambda X: session.run(None, {"X": X})[-1]


def document(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


class Own(layers.Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x, scope):
        return self.function(x, scope)


def with_layer(function):
    """The code changes after the fit, so the checks of a fit do not see it."""
    model = fitted(mr.Network([layers.Dense(3), Own(lambda x, scope: x)]), ROWS)
    model.model_.hypothesis.layers[1].function = function
    return model


def test_every_built_in_layer_has_a_name_in_the_file():
    kinds = {getattr(layers, name) for name in layers.__all__} - {layers.Layer, layers.Scope}
    assert kinds <= set(PIECES.values())


def test_every_operation_has_a_form_in_the_file_and_in_onnx():
    makers = "Operation", "Elementwise", "Windowed", "super().__init__"
    names = {
        call.args[0].value
        for path in Path(ad.__file__).parent.glob("*.py")
        for call in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(call, ast.Call) and ast.unparse(call.func) in makers and call.args
        if isinstance(getattr(call.args[0], "value", None), str)
    }
    assert names - TRAINING_ONLY == OPERATIONS.keys() - {"constant"}
    in_onnx = {*onnx_forms.OPERATORS, *onnx_forms.COMPOSED, *vars(onnx_forms.Translation)}
    assert names - TRAINING_ONLY <= in_onnx
    # The sample files pin each name, and take each form through both routes.
    text = "".join(document(HERE / "v3" / f"{name}.minrisk")["model"] for name in hypotheses())
    assert [name for name in OPERATIONS if f'"operation": "{name}"' not in text] == []


@pytest.mark.parametrize("name", hypotheses())
def test_the_sample_files_predict_and_export_as_their_code_did(name):
    model, X = mr.load(path := HERE / "v3" / f"{name}.minrisk"), hypotheses()[name][1]
    expected, run = np.loadtxt(path.with_suffix(".txt")), exported(model)
    # Images are encoded and convolved in float32, and so is erf in ONNX.
    tolerance = 1e-5 if X is IMAGES or name == "own_hypothesis" else 1e-9
    for rows in 1, 2, 4, 7, 16:
        assert_allclose(model.predict(X[:rows]), expected[:rows], atol=tolerance)
        assert_allclose(run(X[:rows]), expected[:rows], atol=tolerance, strict=True)


@pytest.mark.parametrize("name", hypotheses())
def test_a_network_comes_back_whole(name, tmp_path):
    model, X = sample(name), hypotheses()[name][1]
    loaded = reloaded(model, tmp_path)
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_allclose(exported(model)(X), model.predict(X), atol=1e-5)
    mr.save(loaded, tmp_path / "again")
    assert document(tmp_path / "again") == document(tmp_path / "model.minrisk")
    assert (repr(loaded) == repr(model)) == (name == "built_in_layers")


@pytest.mark.parametrize("warm_start", [False, True])
def test_own_layers_train_on_as_their_code_would(warm_start, tmp_path):
    model = fitted(*hypotheses()["own_layers"]).set_params(warm_start=warm_start)
    loaded = reloaded(model, tmp_path)
    assert_array_equal(loaded.fit(ROWS, -Y).predict(ROWS), model.fit(ROWS, -Y).predict(ROWS))


@pytest.mark.parametrize("name", ["own_layers", "own_statistic", "own_hypothesis"])
def test_a_loaded_model_is_inspected_like_the_original(name, tmp_path):
    models = sample(name), reloaded(sample(name), tmp_path)
    if name != "own_hypothesis":
        first, second = (mr.layer_statistics(model, ROWS, Y) for model in models)
        assert repr(first) == repr(second)
    first, second = (mr.contributions(model, ROWS[:1], ROWS[1:3]) for model in models)
    assert repr(first) == repr(second)
    assert_allclose(*(mr.hessian_eigenvalues(model, ROWS, Y)[0] for model in models))


def test_an_activation_suits_other_shapes_and_a_layer_says_that_it_does_not(tmp_path):
    model = fitted(mr.Network([layers.Activation(mish), layers.Dense(2)]), ROWS)
    loaded, fewer = reloaded(model, tmp_path), ROWS[:, :3]
    assert_array_equal(loaded.fit(fewer, Y).predict(fewer), model.fit(fewer, Y).predict(fewer))
    scaled = layers.Activation(lambda x: x / x.shape[1])
    loaded = reloaded(fitted(mr.Network([scaled]), ROWS), tmp_path)
    with pytest.raises(ValueError, match=r"rows of shape \(4,\), but it gets \(3,\)"):
        loaded.fit(fewer, Y)


def test_training_that_needs_the_code_is_refused(rng, tmp_path):
    def uniform(shape, rng):
        return rng.uniform(-1, 1, shape)

    random_start = Own(lambda x, scope: x * scope.parameter("gain", np.random.normal(size=4)))  # noqa: NPY002
    for model, message in [
        (sample("own_statistic"), "Centred was saved as its graph for prediction"),
        (sample("own_hypothesis"), "trained with Formulas"),
        (fitted(mr.Network([random_start]), ROWS), "a random start"),
        (fitted(mr.MLP(4, init=uniform), ROWS), "trained with uniform"),
    ]:
        loaded = reloaded(model, tmp_path)
        assert_array_equal(loaded.predict(ROWS), model.predict(ROWS))
        with pytest.raises(ValueError, match=message):
            loaded.fit(ROWS, Y)


def test_a_subclass_that_lists_its_layers_is_saved_as_a_network(tmp_path):
    class Small(mr.Network):
        def __init__(self):
            super().__init__([layers.Dense(2), layers.Tanh()])

    loaded = reloaded(fitted(Small(), ROWS), tmp_path)
    assert repr(loaded.hypothesis) == "Network(layers=[Dense(units=2), Tanh()])"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, scope: x - x.mean(axis=0), "not the same for all rows"),
        (lambda x, scope: x * x.value.max(), "not the same for all rows"),
        (lambda x, scope: x + np.arange(x.shape[0])[:, None], "not the same for all rows"),
        (lambda x, scope: x if x.shape[0] < 1000 else 2 * x, "not the same for all rows"),
        (lambda x, scope: OWN_SINE(x), "your own operation 'sin'"),
        (lambda x, scope: x if x.shape[0] > 1 else 2 * x, "other results .* batch of 1"),
    ],
)
def test_code_that_no_graph_reproduces_is_refused_before_writing(function, message, tmp_path):
    model = with_layer(function)
    with pytest.raises(ValueError, match=f"Cannot save .*{message}"):
        mr.save(model, tmp_path / "model")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match=f"Cannot export .*{message}"):
        mr.to_onnx(model)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"operation": "tanh"', '"operation": "cosh"'),
        ('"operation": "tanh"', '"operation": "add"'),
        ('"inputs": [0]', '"inputs": [9]'),
        ('"inputs": [0]', '"inputs": [-1]'),
        ('"result": 3', '"result": 30'),
        ('"slope"', '"other"'),
        ('"row_shape": [4]', '"row_shape": [5]'),
    ],
)
def test_an_edited_graph_is_refused_on_loading(old, new, tmp_path):
    metadata = document(source := HERE / "v3" / "own_layers.minrisk")
    tensors, text = safetensors.numpy.load_file(source), metadata["model"].replace(old, new)
    assert text != metadata["model"]
    metadata |= {"model": text, "sha256": model_file.container.digest(text, tensors)}
    safetensors.numpy.save_file(tensors, tmp_path / "edited", metadata)
    with pytest.raises(ValueError, match="edited describes a model that cannot be built"):
        mr.load(tmp_path / "edited")


@pytest.mark.parametrize(
    "function",
    [
        lambda x, scope: x * ad.sigmoid(1.702 * x),
        lambda x, scope: ad.gelu(x) + ad.clip(x, 0, 6) * x**0,
        lambda x, scope: x.T[[2, 0, 1]].T - x[: x.shape[0], -1, None],
        lambda x, scope: ad.stack([x, -x], 1).reshape(-1, 3).reshape(x.shape[0], 2, 3)[:, 1],
        lambda x, scope: ad.pad(x[:, np.array([True, False, True])], [(0, 0), (1, 0)], 2.5),
    ],
)
def test_common_formulas_survive_both_routes(function, tmp_path):
    model = with_layer(function)
    loaded, run = reloaded(model, tmp_path), exported(model)
    for X in ROWS[:1], ROWS[:3], ROWS:
        assert_array_equal(loaded.predict(X), model.predict(X))
        assert_allclose(run(X), model.predict(X), atol=1e-6)


def test_convolutions_are_onnxs_own_and_pixels_are_encoded_together():
    graph = mr.to_onnx(sample("built_in_layers")).graph
    assert [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim[1:]] == [6, 7, 2]
    assert [node.op_type for node in graph.node].count("Conv") == 3
    assert "Gather" not in [node.op_type for node in graph.node[:-2]]


def test_a_constant_that_is_used_again_is_exported_once():
    mix = np.arange(9.0).reshape(3, 3) / 9

    def recurrent(x, scope):
        weights = ad.variable(mix)
        return ad.tanh(ad.tanh(x @ weights) @ weights)

    constants = mr.to_onnx(with_layer(recurrent)).graph.initializer
    assert [list(one.dims) for one in constants].count([3, 3]) == 1


@pytest.mark.parametrize("hypothesis", ["linear", mr.MLP(3)])
def test_images_keep_their_shape_and_type_under_any_hypothesis(hypothesis):
    X = (100 + 100 * IMAGES[..., 0]).astype(np.float32)
    model = mr.Classifier(hypothesis, regularizer=mr.L2(0.1), solver=mr.Adam(epochs=2))
    assert_allclose(exported(model.fit(X, Y > 0))(X), model.predict_proba(X), atol=1e-5)


def test_images_that_were_given_as_rows_or_columns_are_taken_as_such():
    network, flat = mr.Network([layers.MaxPool()], input_shape=(2, 2)), ROWS
    model = fitted(network, flat)
    assert_allclose(exported(model)(flat), model.predict(flat), atol=1e-5)
    model = fitted(network, frame := pd.DataFrame(flat, columns=list("abcd")))
    session = onnxruntime.InferenceSession(mr.to_onnx(model).SerializeToString())
    (found,) = session.run(None, {name: frame[[name]].to_numpy() for name in frame})
    assert_allclose(found, model.predict(frame), atol=1e-5)
