"""Convolution, pooling and normalisation: against their definitions, and in the replay."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import correlate
from test_replay import assert_replay_equals_numpy, recorded

from minrisk import autodiff as ad
from minrisk.autodiff.replay import winograd
from minrisk.runtime.threads import ThreadPool, thread_pool

CHANNELS = [1, 2, 3, 7, 8, 16, 17, 32, 33, 50]


def pair(rng, low, high):
    return tuple(rng.integers(low, high + 1, 2).tolist())


def draw_convolution(rng):
    size, stride = pair(rng, 1, 5), pair(rng, 1, 3)
    padding = ["same", "valid", pair(rng, 0, 5)][rng.integers(3)]
    sides = np.add(size, pair(rng, 0, 18 if rng.random() < 0.2 else 6)).tolist()
    return size, stride, padding, sides


def vgg(x, first, bias, second, dense):
    h = ad.max_pool(ad.relu(ad.conv2d(x, first) + bias))
    h = ad.average_pool(ad.relu(ad.conv2d(h, second)))
    return ad.reshape(h, (x.shape[0], -1)) @ dense


def resnet(x, first, scale, shift, second):
    h = ad.relu(ad.batch_norm(ad.conv2d(x, first), scale, shift))
    h = ad.relu(ad.batch_norm(ad.conv2d(h, second), scale, shift) + h)
    h = ad.silu(ad.layer_norm(ad.conv2d(h, second) + h, scale, shift))
    return ad.mean(h * ad.sigmoid(ad.mean(h, (1, 2), keepdims=True)), (1, 2))


def networks(rows, channels):
    x, first, second = (rows, 8, 6, 3), (3, 3, 3, channels), (3, 3, channels, channels)
    yield vgg, [x, first, (channels,), second, (2 * channels, 5)]
    yield resnet, [x, first, (channels,), (channels,), second]


def test_convolution_equals_scipys_correlation(rng):
    for _ in range(30):
        size, stride, padding, sides = draw_convolution(rng)
        x, w = rng.normal(size=(2, *sides, 3)), rng.normal(size=(*size, 3, 2))
        margins = {"same": [((k - 1) // 2, k // 2) for k in size], "valid": [(0, 0)] * 2}
        padded = np.pad(x, [(0, 0), *margins.get(padding, [(p, p) for p in padding]), (0, 0)])
        maps = [correlate(padded, w[None, ..., o], "valid", "direct") for o in range(2)]
        expected = np.concatenate(maps, axis=3)[:, :: stride[0], :: stride[1]]
        assert_allclose(ad.conv2d(x, w, stride, padding).value, expected, atol=1e-12)


@pytest.mark.parametrize(("pool", "summary"), [(ad.max_pool, np.max), (ad.average_pool, np.mean)])
def test_pooling_summarises_each_window(pool, summary, rng):
    x = rng.normal(size=(2, 8, 7, 3))
    pooled = pool(x, (3, 2), (2, 3)).value
    assert pooled.shape == (2, 3, 2, 3)
    for i, j in np.ndindex(3, 2):
        assert_allclose(pooled[:, i, j], summary(x[:, 2 * i :, 3 * j :][:, :3, :2], axis=(1, 2)))


@pytest.mark.parametrize(("norm", "axes"), [(ad.batch_norm, (0, 1, 2)), (ad.layer_norm, 3)])
def test_normalisation_follows_its_formula(norm, axes, rng):
    x, (scale, shift) = rng.normal(5, 3, size=(4, 3, 2, 6)), rng.normal(size=(2, 6))
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    expected = (x - mean) / np.sqrt(variance + 0.1) * scale + shift
    assert_allclose(norm(x, scale, shift, 0.1).value, expected)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x, w: ad.conv2d(x, w),
        lambda x, w: ad.conv2d(x, w, (2, 3), (0, 3)),
        lambda x, w: ad.max_pool(x, 2, 1) * w[0, 0, 0],
        lambda x, w: ad.average_pool(x, (3, 2), 1) * w[0, 0, 0],
        lambda x, w: ad.batch_norm(x, w[0, 0, 0], w[1, 0, 0]),
        lambda x, w: ad.layer_norm(x, w[0, 0, 0], w[1, 0, 0], 0.3),
    ],
)
def test_first_and_second_derivatives_equal_finite_differences(operation, rng):
    def value(x, w):
        return ad.sum(ad.tanh(0.3 * operation(x, w) + 0.2))

    def squared_gradient(x, w):
        return sum(ad.sum(gradient**2) for gradient in ad.gradients(value(x, w), [x, w]))

    x, w = rng.normal(size=(2, 3, 3, 3)), rng.normal(size=(2, 1, 3, 3))
    assert ad.check_gradients(value, x, w) < 1e-6
    assert ad.check_gradients(squared_gradient, x, w) < 1e-6


def test_the_first_of_equal_maxima_gets_the_gradient():
    x = ad.variable(np.float32([[0, 1, 2, 2], [1, 1, 2, 2]]).reshape(1, 2, 4, 1))
    nodes = ad.gradients(ad.sum(ad.max_pool(x)), [x])
    tape, (replayed,) = recorded(nodes, np.float32)
    tape.run(ThreadPool())
    for gradient in (nodes[0].value, replayed):
        assert_array_equal(gradient.ravel(), [0, 1, 1, 0, 0, 0, 0, 0])


@pytest.mark.parametrize("by_winograd", [False, True])
def test_convolutions_of_any_shape_replay(by_winograd, monkeypatch, rng):
    monkeypatch.setattr(winograd, "TRANSFORM_COST", -1e9 if by_winograd else 1e9)
    for _ in range(40):
        size, stride, padding, sides = draw_convolution(rng)
        if by_winograd:
            size, stride = [((3, 3), 1), ((3, 3), 1), ((5, 5), 1), ((5, 5), 2)][rng.integers(4)]
            sides = pair(rng, size[0], 40 if rng.random() < 0.1 else 11)
        rows, (inputs, outputs) = rng.choice([1, 2, 5, 9, 35]), rng.choice(CHANNELS, 2).tolist()

        def function(x, w, bias, stride=stride, padding=padding):
            return ad.conv2d(ad.relu(x), w, stride, padding) + bias

        shapes = [(int(rows), *sides, inputs), (*size, inputs, outputs), (outputs,)]
        assert_replay_equals_numpy(function, shapes, np.float32, rng)


@pytest.mark.parametrize("pool", [ad.max_pool, ad.average_pool])
def test_pooling_of_any_shape_replays(pool, rng):
    for _ in range(30):
        size, stride = pair(rng, 1, 3), pair(rng, 1, 3) if rng.random() < 0.5 else None
        sides = np.multiply(size, pair(rng, 1, 3)) + pair(rng, 0, 1)

        def function(x, size=size, stride=stride):
            return pool(ad.relu(x), size, stride) + pool(x, size, stride)

        shape = (3, *sides.tolist(), int(rng.choice(CHANNELS)))
        assert_replay_equals_numpy(function, [shape], np.float32, rng)


@pytest.mark.parametrize("norm", [ad.batch_norm, ad.layer_norm])
def test_normalisation_of_any_shape_replays(norm, rng):
    for channels in CHANNELS[3:]:
        for leading in [(9,), (7, 3), (1, 5, 4), (channels, 1, 1), (33, 2, 3)]:
            shapes = [(*leading, channels), (channels,), (channels,)]
            assert_replay_equals_numpy(norm, shapes, np.float32, rng)


def test_a_large_mean_does_not_cancel_the_variance(rng):
    x = ad.variable(rng.normal(1000, 1, size=(16, 8, 8, 4)).astype(np.float32))
    tape, (result,) = recorded([ad.batch_norm(x)], np.float32)
    tape.run(ThreadPool())
    assert_allclose(result.std(axis=(0, 1, 2)), 1, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rows", "channels"), [(3, 5), (32, 32), (9, 20)])
def test_whole_networks_replay(rows, channels, dtype, rng):
    for function, shapes in networks(rows, channels):
        assert_replay_equals_numpy(function, shapes, dtype, rng)


def gradients_of(function, shapes, rng):
    leaves = [ad.variable(rng.normal(size=shape).astype(np.float32)) for shape in shapes]
    return ad.gradients(ad.sum(function(*leaves) ** 2), leaves[1:])


def test_networks_need_no_python_and_give_the_same_bits_on_any_threads(rng):
    for function, shapes in networks(70, 16):
        tape, results = recorded(gradients_of(function, shapes, rng), np.float32)
        assert not any(call.callback for call in tape.calls)
        outcomes = set()
        for threads in (1, 2, 7):
            with thread_pool(threads) as pool:
                tape.run(pool, 0, 3)
            outcomes.add(b"".join(result.tobytes() for result in results))
        assert len(outcomes) == 1


def test_a_chain_of_maps_needs_room_for_two_blocks(rng):
    h = x = ad.variable(rng.normal(size=(40, 32, 32, 32)).astype(np.float32))
    for _ in range(6):
        h = ad.tanh(h)
    tape, (result,) = recorded([h], np.float32)
    with thread_pool(2) as pool:
        tape.run(pool)
    assert_allclose(result, h.value, rtol=1e-5)
    assert tape.plan.shared_bytes == 0
    assert tape.plan.local_bytes < 2.1 * x.data[0].nbytes


def test_maps_that_numpy_reads_or_that_cross_stages_keep_their_values(rng):
    def function(x, w):
        h = ad.batch_norm(ad.conv2d(x, w))
        return ad.conv2d(ad.concatenate([h[..., :3], ad.tanh(h)[..., 3:]], 3), w) + h * h

    assert_replay_equals_numpy(function, [(21, 6, 6, 8), (3, 3, 8, 8)], np.float32, rng)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ad.conv2d(x[0], np.ones((3, 3, 2, 1))), "needs images of shape"),
        (lambda x: ad.conv2d(x, np.ones((3, 3, 1, 1))), "images of 2 channels"),
        (lambda x: ad.conv2d(x, np.ones((5, 1, 2, 1)), padding="valid"), "5 x 1 does not fit"),
        (lambda x: ad.conv2d(x, np.ones((3, 3, 2, 1)), padding="full"), "'same', 'valid' or"),
        (lambda x: ad.conv2d(x, np.ones((3, 3, 2, 1)), stride=0), "stride must be a whole"),
        (lambda x: ad.max_pool(x, (2, 2, 2)), "size must be a whole"),
        (lambda x: ad.batch_norm(x.ravel()), r"\(n_rows, ..., channels\)"),
    ],
)
def test_bad_shapes_are_named(function, message):
    with pytest.raises(ValueError, match=message):
        function(np.ones((1, 4, 4, 2)))


@pytest.mark.parametrize("function", [ad.max_pool, lambda x: ad.max(x, (1, 2, 3))])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_maximum_does_not_hide_nan_or_infinity(function, value, rng):
    x = ad.variable(rng.normal(size=(5, 2, 2, 1)).astype(np.float32))
    x.data.reshape(5, 4)[range(4), range(4)] = value
    tape, (result,) = recorded([function(x)], np.float32)
    tape.run(ThreadPool())
    assert_array_equal(result.ravel(), [*[value] * 4, x.data[4].max()])


@pytest.mark.parametrize("shape", [(1, 2, 2, 3), (4, 1, 2, 3), (4, 2, 2, 1)])
def test_an_empty_slice_sums_to_zero(shape, rng):
    def function(x, w):
        empty = x[1:, 1:, :, 1:]
        return (
            ad.conv2d(x, w) + ad.sum(ad.sum(empty * empty, (0, 1, 2))) + ad.sum(ad.conv2d(x[:0], w))
        )

    assert_replay_equals_numpy(function, [shape, (1, 1, shape[3], 2)], np.float32, rng)
