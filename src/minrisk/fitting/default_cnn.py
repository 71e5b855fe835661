"""The default network for images, `hypothesis="cnn"`: convolutions and pooling in turn."""

import math

from minrisk.fitting.default_network.build import DefaultNetwork
from minrisk.fitting.task import Task
from minrisk.hypotheses import Network
from minrisk.layers import BatchNorm, Conv2D, Dense, Flatten, Layer, MaxPool, ReLU
from minrisk.linalg.rows import Rows
from minrisk.model import Model, Spec
from minrisk.regularizers import Regularizer
from minrisk.runtime.arrays import Shape
from minrisk.solvers import Adam
from minrisk.tables.encoding import Encoding

CHANNELS, MAX_CHANNELS, UNITS = 16, 64, 64
# Images are pooled until their shorter side is below this.
MIN_POOLED_SIDE = 8
LEARNING_RATE, BATCH_SIZE, EPOCHS, MIN_STEPS = 0.003, 32, 8, 200


def default_cnn(
    spec: Spec,
    task: Task,
    rows: Rows,
    encoding: Encoding,
    given: list[Regularizer],
    earlier: Model | None,
) -> DefaultNetwork:
    """`given` are the user's regularizers, and `earlier` is a fit to resume."""
    shape = encoding.inputs.image_shape
    assert shape is not None
    network = earlier.hypothesis if earlier else Network(_layers(shape), input_shape=shape)
    steps_per_epoch = math.ceil(rows.count / BATCH_SIZE)
    epochs = math.ceil(spec.effort * max(EPOCHS, MIN_STEPS / steps_per_epoch))
    solver = Adam(LEARNING_RATE, BATCH_SIZE, spec.max_iter or epochs, schedule="warmup_cosine")
    return DefaultNetwork(network, given, solver, members=1)


def _layers(shape: Shape) -> list[Layer]:
    side, channels = min(shape[:2]), CHANNELS
    layers: list[Layer] = [Conv2D(channels, 3), BatchNorm(), ReLU()]
    while side >= MIN_POOLED_SIDE:
        side, channels = side // 2, min(2 * channels, MAX_CHANNELS)
        layers += [MaxPool(2), Conv2D(channels, 3), BatchNorm(), ReLU()]
    return [*layers, Flatten(), Dense(UNITS), ReLU()]
