import ctypes
import operator
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from graphs import GRAPHS, two_layers
from minrisk import autodiff as ad
from minrisk.autodiff.graph import Operation
from minrisk.autodiff.replay import blas
from minrisk.autodiff.replay.call import allocate
from minrisk.autodiff.replay.elementwise import FORMULAS
from minrisk.autodiff.replay.record import record
from minrisk.autodiff.replay.tape import Tape
from minrisk.autodiff.replay.workspace import Workspace
from minrisk.runtime.threads import ThreadPool, thread_pool


def recorded(nodes, dtype):
    results = [allocate(node.shape, dtype) for node in nodes]
    calls = record(list(zip(nodes, results, strict=True)), dtype, workspace := Workspace())
    return Tape(calls, workspace), results


def assert_replay_equals_numpy(function, shapes, dtype, rng):
    leaves = [ad.variable(np.zeros(shape, dtype)) for shape in shapes]
    output = function(*leaves)
    nodes = [output, *ad.gradients(ad.sum(output * rng.normal(size=output.shape)), leaves)]
    tape, results = recorded(nodes, dtype)
    for _ in range(2):
        for leaf in leaves:
            leaf.data[...] = rng.normal(size=leaf.shape)
        with thread_pool(2) as pool:
            tape.run(pool)
        for result, expected in zip(results, ad.evaluate(nodes), strict=True):
            assert_allclose(result, expected, atol=100 * np.finfo(dtype).eps * abs(expected).max())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", GRAPHS)
def test_a_replay_equals_numpy_on_new_data(name, dtype, rng):
    assert_replay_equals_numpy(*GRAPHS[name], dtype, rng)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_layers_of_any_shape(dtype, rng):
    lengths = [1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 64, 100, 130]
    for rows, inputs, hidden, outputs in rng.choice(lengths, size=(80, 4)).tolist():
        shapes = [(rows, inputs), (inputs, hidden), (hidden,), (hidden, outputs)]
        assert_replay_equals_numpy(two_layers, shapes, dtype, rng)


@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul, operator.truediv])
def test_arithmetic_on_small_arrays_however_they_broadcast(function, rng):
    for shapes in [[(9, 1), (9, 1)], [(), (9, 1)], [(9, 3), (9, 1)], [(1, 3), (9, 3)]]:
        a, b = (np.array(rng.normal(size=shape), np.float32) for shape in shapes)
        tape, (result,) = recorded([function(ad.variable(a), ad.variable(b))], np.float32)
        tape.run(ThreadPool())
        assert_array_equal(result, function(a, b))


def test_a_long_tape_is_scheduled_in_little_memory():
    h = ad.variable(np.zeros((2, 3), np.float32))
    for _ in range(1000):
        h = h + 1
    result = allocate(h.shape, np.float32)
    calls = record([(h, result)], np.float32)
    tracemalloc.start()
    tape, peak = Tape(calls), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    tape.run(ThreadPool())
    assert_array_equal(result, 1000)
    assert peak < 5e6


def test_bias_and_relu_are_fused_into_the_product():
    x, weights, bias = (ad.variable(np.ones(s, np.float32)) for s in [(8, 5), (5, 6), (6,)])
    tape, _ = recorded([ad.relu(x @ weights + bias)], np.float32)
    assert len(tape.calls) == 2


def test_a_product_that_is_read_twice_is_not_fused_away(rng):
    def function(x, weights):
        product = x @ weights
        return ad.relu(product) + product

    assert_replay_equals_numpy(function, [(8, 5), (5, 6)], np.float32, rng)


@pytest.mark.parametrize("function", [ad.exp, ad.tanh, ad.sigmoid, ad.softplus, ad.relu, ad.abs])
def test_float32_functions_are_accurate_over_the_whole_range(function):
    small = np.geomspace(1e-10, 1, 200)
    specials = [-1e30, -200, 200, 1e30, np.inf, -np.inf, np.nan]
    x = np.concatenate([np.linspace(-85, 85, 2001), small, -small, specials]).astype(np.float32)
    tape, (result,) = recorded([function(ad.variable(x))], np.float32)
    tape.run(ThreadPool())
    with np.errstate(over="ignore"):
        expected = function(x.astype(np.float64)).value.astype(np.float32)
    assert_allclose(result, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_more_threads_than_cores_give_the_same_bits(dtype, rng):
    shapes = [(300, 200), (200, 150), (150,), (150, 40)]
    leaves = [ad.variable(rng.normal(size=shape).astype(dtype)) for shape in shapes]
    tape, results = recorded(ad.gradients(ad.sum(two_layers(*leaves) ** 2), leaves), dtype)
    outcomes = []
    for threads in (1, 2, 7):
        with thread_pool(threads) as pool:
            tape.run(pool, 0, 20)
        outcomes.append(np.concatenate([result.ravel() for result in results]))
    assert_array_equal(outcomes[0], outcomes[1])
    assert_array_equal(outcomes[0], outcomes[2])


def test_an_error_in_a_numpy_operation_reaches_the_caller():
    def forward(x):
        raise KeyError("inside")

    node = ad.Node(Operation("broken", forward, None), (ad.variable(1.0),), ())
    tape, _ = recorded([node], np.float64)
    with pytest.raises(KeyError, match="inside"):
        tape.run(ThreadPool())


def test_formulas_are_pickled_by_name_so_that_cache_keys_repeat():
    assert all(pickle.loads(pickle.dumps(formula)) is formula for formula in FORMULAS.values())


def test_a_second_process_compiles_nothing():
    script = """
import numba.core.event, numpy, minrisk as mr
X = numpy.random.default_rng(0).normal(size=(50, 5))
with numba.core.event.install_recorder("numba:run_pass") as passes:
    for hypothesis in ("linear", "mlp"):
        mr.Classifier(hypothesis, solver=mr.Adam(epochs=2)).fit(X, numpy.arange(50) % 3)
print(len(passes.buffer))
"""
    # The first process may have to fill the cache. This one cannot do that for it: it keeps in
    # memory even those kernels whose entries a parallel test process has overwritten on disk.
    runs = (subprocess.check_output([sys.executable, "-c", script]) for _ in range(2))
    assert b"0" in map(bytes.strip, runs)


def test_layers_on_a_processor_without_wide_vectors(tmp_path):
    script = """
import numpy, test_replay
test_replay.test_layers_of_any_shape(numpy.float32, numpy.random.default_rng(0))
"""
    paths = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    settings = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def test_a_sum_that_widens_a_product_is_not_taken_for_its_bias(rng):
    a, b, c = (ad.variable(rng.random(shape, np.float32)) for shape in [(32, 8), (8, 1), (5,)])
    node, result = a @ b + c, np.zeros((32, 5), np.float32)
    Tape(record([(node, result)], np.float32)).run(ThreadPool(), 0, 1)
    assert_allclose(result, node.value, rtol=1e-5)


@pytest.mark.parametrize("integer", [ctypes.c_int32, ctypes.c_int64])
def test_a_blas_of_either_integer_width_reads_the_right_sizes(integer, monkeypatch, rng):
    received = []

    @ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 13)
    def gemm(*references):
        received.extend(integer.from_address(references[at]).value for at in (2, 3, 4, 7, 9, 12))

    address = ctypes.cast(gemm, ctypes.c_void_p).value
    monkeypatch.setattr(blas, "get_cython_function_address", lambda module, name: address)
    call = blas.multiply(np.zeros((5, 7)), rng.normal(size=(5, 3)), rng.normal(size=(3, 7)))
    Tape([call]).run(ThreadPool())
    assert received == [7, 5, 3, 7, 3, 7]
