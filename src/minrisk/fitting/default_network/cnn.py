"""The default network for images, `hypothesis="cnn"`, sized by a budget of operations.

It is a small VGG network (Simonyan and Zisserman, 2015) with batch normalisation, trained by AdamW
for one cycle of the learning rate. Pooling comes before normalisation, which then has a quarter of
the pixels. The budget counts operations and not seconds, so a seed fixes the result.
"""

import math

import numpy as np

from minrisk.fitting.default_network.build import DefaultNetwork, label_smoothing
from minrisk.fitting.default_network.config import TunedAdam
from minrisk.fitting.task import Task
from minrisk.hypotheses import Network
from minrisk.layers import BatchNorm, Conv2D, Dense, Layer, MaxPool, ReLU
from minrisk.linalg.rows import Rows
from minrisk.model import Model, Spec
from minrisk.regularizers import ImageFlip, ImageShift, Regularizer
from minrisk.runtime.arrays import Shape
from minrisk.solvers import EarlyStopping
from minrisk.solvers.descent.config import RateMultipliers
from minrisk.tables.encoding import Encoding

# The channels of each stage's convolutions, and the sides from which it pools.
STAGES, MIN_POOLED_SIDES, UNITS = ((32,), (64, 64), (128,)), (12, 6, 6), 128
# Images with fewer pixels get narrower layers.
FULL_WIDTH_PIXELS = 28 * 28
# A longer side is halved by narrow layers first: by pooling, or beyond twice this by a stride.
MAX_SIDE, STEM_CHANNELS = 40, 16
# In `RowCost.operations`, over all epochs and members. It is 8 epochs of 60,000 images of 28 x 28.
BUDGET = 8.5e12
# Fewer epochs than this are not run, whatever they cost. More than `EPOCHS` need few steps in each.
MIN_EPOCHS, EPOCHS, MAX_EPOCHS, MIN_STEPS = 3, 30, 100, 400
# Augmentation, a second member and a pilot are added only where each run gets this many epochs.
ENOUGH_EPOCHS = 12
LEARNING_RATE, BIAS_RATE, WEIGHT_DECAY, BETA2, SMOOTHING = 0.07, 0.3, 0.1, 0.99, 0.1


def default_cnn(
    spec: Spec,
    task: Task,
    rows: Rows,
    encoding: Encoding,
    given: list[Regularizer],
    earlier: Model | None,
) -> DefaultNetwork:
    """`given` are the user's regularizers, and `earlier` is a fit to resume."""
    shape, growth = encoding.inputs.image_shape, spec.effort**0.25
    assert shape is not None
    network = earlier.hypothesis if earlier else Network(_layers(shape, growth), input_shape=shape)
    start = network.initialize(rows.columns, rows.outputs, np.random.default_rng(0))
    passes = BUDGET * spec.effort / (rows.count * network.row_cost(start, rows.columns).operations)
    batch_size = int(np.clip(2 ** round(math.log2(0.7 * rows.count**0.5)), 16, 128))
    wanted = growth * np.clip(MIN_STEPS * batch_size / rows.count, EPOCHS, MAX_EPOCHS)

    members = 1 if passes < 2 * ENOUGH_EPOCHS else 2
    members *= max(1, int(min(growth**2, passes / (3 * wanted))))
    is_automatic = spec.names("solver", "auto") and spec.names("regularizer", "auto")
    is_long = passes >= 3 * ENOUGH_EPOCHS and (spec.max_iter or wanted) >= ENOUGH_EPOCHS
    has_pilot = is_automatic and is_long and not earlier
    epochs = spec.max_iter or max(MIN_EPOCHS, round(min(wanted, passes / (members + has_pilot))))

    regularizers, trials = given, list[Regularizer]()
    if is_automatic:
        regularizers, trials = label_smoothing(task, SMOOTHING), [ImageFlip()]
        if earlier:
            used = {piece.name for piece in earlier.regularizers}
            regularizers += [piece for piece in _shifts(shape) + trials if piece.name in used]
        elif not task.target.has_labels:
            # A small move seldom changes a class, but a quantity may well be a position.
            trials += _shifts(shape)
        elif epochs >= ENOUGH_EPOCHS:
            regularizers += _shifts(shape)

    adam = TunedAdam(
        LEARNING_RATE,
        batch_size,
        epochs,
        beta2=BETA2,
        weight_decay=WEIGHT_DECAY,
        schedule="warmup_cosine",
        stop=EarlyStopping(patience=None),
    )
    # Calibration would rescale weights that a norm measures, and from an output layer of 0 a norm
    # would wipe out the others.
    has_norm = any(piece.acts_on_weights for piece in given)
    adam.options = {
        "multipliers": RateMultipliers(by_fan_in=True, biases=BIAS_RATE),
        "calibrated": task.target.loss.gives_probabilities and not has_norm,
        "zero_last_layer": not has_norm,
    }
    return DefaultNetwork(network, regularizers, adam, members, trials if has_pilot else ())


def _shifts(shape: Shape) -> list[Regularizer]:
    side = min(shape[:2])
    return [ImageShift(pixels=max(1, round(side / 16)), fill="edge")] if side >= 8 else []


def _layers(shape: Shape, growth: float) -> list[Layer]:
    """`growth` multiplies the widths, in whole vectors."""
    sides, layers = np.array(shape[:2]), list[Layer]()
    growth *= min(1, (sides.prod() / FULL_WIDTH_PIXELS) ** 0.25)

    def widened(channels: int) -> int:
        return 16 * max(1, round(growth * channels / 16))

    def add(channels: int, halved: np.ndarray, *, by_stride: bool = False) -> None:
        nonlocal sides
        factors = tuple((1 + halved).tolist())
        layers.append(Conv2D(widened(channels), 3, factors if by_stride else 1, bias=False))
        layers.extend([MaxPool(factors)] if halved.any() and not by_stride else [])
        layers.extend([BatchNorm(), ReLU()])
        sides = sides // factors

    while sides.max() > MAX_SIDE:
        add(STEM_CHANNELS, sides > MAX_SIDE / 2, by_stride=sides.max() > 2 * MAX_SIDE)
    for (*others, last), min_side in zip(STAGES, MIN_POOLED_SIDES, strict=True):
        for channels in others:
            add(channels, np.zeros(2, bool))
        add(last, sides >= min_side)
    return [*layers, Dense(widened(UNITS), bias=False), BatchNorm(), ReLU()]
