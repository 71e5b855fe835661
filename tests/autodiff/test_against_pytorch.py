"""The replay's values and gradients, and a few steps of training, against PyTorch in float64."""

from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from test_replay import recorded

import minrisk as mr
from minrisk import autodiff as ad
from minrisk import layers
from minrisk.runtime.threads import ThreadPool

# A function of minrisk.autodiff, the shapes of its parameters, and its settings.
OPERATIONS = [
    ("conv2d", [(3, 3, 33, 40)], ()),
    ("conv2d", [(4, 3, 33, 5)], ((2, 3), (0, 2))),
    ("max_pool", [], (3, 2)),
    ("average_pool", [], ((2, 3), 2)),
    ("batch_norm", [(33,), (33,)], ()),
    ("layer_norm", [(33,), (33,)], ()),
]


def pytorch_operations(F):
    """With our names, and with the channels last."""

    def moved(function):
        return lambda x, *others: function(x.permute(0, 3, 1, 2), *others).permute(0, 2, 3, 1)

    def conv2d(x, w, stride=1, padding="same"):
        return F.conv2d(x, w.permute(3, 2, 0, 1), None, stride, padding)

    return SimpleNamespace(
        conv2d=moved(conv2d),
        max_pool=moved(F.max_pool2d),
        average_pool=moved(F.avg_pool2d),
        batch_norm=moved(lambda x, scale, shift: F.batch_norm(x, None, None, scale, shift, True)),
        layer_norm=lambda x, scale, shift: F.layer_norm(x, x.shape[-1:], scale, shift),
    )


def assert_operations_agree(torch, rng):
    theirs = pytorch_operations(torch.nn.functional)
    for name, shapes, settings in OPERATIONS:
        arrays = [np.float32(rng.normal(size=shape)) for shape in [(3, 12, 8, 33), *shapes]]
        leaves = [ad.variable(array) for array in arrays]
        tensors = [torch.tensor(np.float64(array), requires_grad=True) for array in arrays]
        output = getattr(ad, name)(*leaves, *settings)
        g = rng.normal(size=output.shape)
        tape, results = recorded([output, *ad.gradients(ad.sum(output * g), leaves)], np.float32)
        tape.run(ThreadPool())
        expected = getattr(theirs, name)(*tensors, *settings)
        gradients = torch.autograd.grad((expected * torch.tensor(g)).sum(), tensors)
        for result, tensor in zip(results, [expected.detach(), *gradients], strict=True):
            tolerance = 2e-5 * float(tensor.abs().max())
            assert_allclose(result, tensor.numpy(), atol=tolerance, err_msg=name)


def assert_adam_agrees(torch, rng):
    X, y, seen = rng.normal(size=(12, 8, 8, 3)), np.arange(12) % 3, []
    first = [layers.Conv2D(16, bias=False), layers.BatchNorm(), layers.ReLU(), layers.MaxPool()]
    branch = layers.Residual([layers.Conv2D(16), layers.LayerNorm(), layers.ReLU()])
    network = mr.Network([*first, branch, layers.AveragePool()], input_shape=(8, 8, 3))
    solver = mr.Adam(0.01, batch_size=12, epochs=6, callback=seen.append)
    mr.Classifier(network, regularizer=None, solver=solver, encoder=None).fit(X.reshape(12, -1), y)

    def trained(parameters):
        return [*parameters.weights, *parameters.biases, *parameters.free.values()]

    F, start = torch.nn.functional, trained(seen[0].parameters)
    theirs, tensors = pytorch_operations(F), [torch.tensor(np.float64(one)) for one in start]
    w0, w1, w2, b1, b2, *norms = (tensor.requires_grad_() for tensor in tensors)
    # Adam's functional form, since the class imports PyTorch's compiler, which takes seconds.
    adam = import_module("torch.optim.adam").adam
    means, squares = ([torch.zeros_like(tensor) for tensor in tensors] for _ in range(2))
    state = means, squares, [], [torch.tensor(0.0) for _ in tensors]
    settings = {"lr": 0.01, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
    assert len(seen) == 6
    for step in seen:
        for block, tensor in zip(trained(step.parameters), tensors, strict=True):
            assert_allclose(block, tensor.detach().numpy(), atol=1e-4)
        h = theirs.conv2d(torch.tensor(X), w0.reshape(3, 3, 3, 16))
        h = theirs.max_pool(theirs.batch_norm(h, *norms[:2]).relu(), 2)
        h = (
            h
            + theirs.layer_norm(theirs.conv2d(h, w1.reshape(3, 3, 16, 16)) + b1, *norms[2:]).relu()
        )
        loss = F.cross_entropy(theirs.average_pool(h, 2).flatten(1) @ w2 + b2, torch.tensor(y))
        assert step.loss == pytest.approx(loss.item(), rel=1e-4)
        gradients = list(torch.autograd.grad(loss, tensors))
        with torch.no_grad():
            adam(tensors, gradients, *state, amsgrad=False, maximize=False, **settings)


def test_operations_and_adam_agree_with_pytorch(rng):
    """As one test, so that only one process pays for the import."""
    torch = pytest.importorskip("torch")
    assert_operations_agree(torch, rng)
    assert_adam_agrees(torch, rng)
