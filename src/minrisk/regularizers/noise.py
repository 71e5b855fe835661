"""Regularization by noise in training: dropout, label smoothing and data augmentation.

    dropout           h·m / (1 − p), for m ~ Bernoulli(1 − p)   Srivastava and others (2014)
    label smoothing   (1 − ε)·y + ε / classes                   Szegedy and others (2016)
    input noise       x + σ·N(0, I), which acts like ridge      Bishop (1995)

See Goodfellow, Bengio and Courville (2016), "Deep Learning", sections 7.4, 7.5 and 7.12.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from copy import copy
from dataclasses import KW_ONLY, replace
from typing import Literal, Self

import numpy as np

from minrisk.piece import is_number, require_choice, require_number, stores_arguments
from minrisk.regularizers.base import (
    Columns,
    FitContext,
    Regularization,
    Regularizer,
    Transform,
    register,
)
from minrisk.runtime.arrays import Array, Shape


@register
@stores_arguments
class Dropout(Regularizer):
    """In training, sets each hidden unit to 0 with probability `rate`, afresh for every row.

    This is inverted dropout: the other units are scaled up, so prediction needs no change.

    Parameters
    ----------
    rate : float, default=0.1
        The probability for each hidden unit, from 0 to below 1. A linear model needs 0.
    inputs : float, default=0.0
        The same probability for each input of the network.

    Examples
    --------
    >>> Dropout(0.2, inputs=0.05)
    Dropout(inputs=0.05, rate=0.2)
    """

    name, needs_network, allows_trend = "dropout", True, True
    acts_on_weights = False

    rate: float = 0.1
    _: KW_ONLY
    inputs: float = 0.0

    def validate(self) -> None:
        require_number(self, "rate", at_least=0, below=1)
        require_number(self, "inputs", at_least=0, below=1)

    def check_model(self, *, is_linear: bool, has_labels: bool) -> None:
        if is_linear and self.rate:
            raise ValueError(
                "Dropout's rate is for hidden units, which only a network has. To drop a linear "
                "model's inputs, use Dropout(0, inputs=...)."
            )

    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        hidden = 1 - (1 - total.dropout) * (1 - self.rate)
        inputs = 1 - (1 - total.input_dropout) * (1 - self.inputs)
        return replace(total, dropout=hidden, input_dropout=inputs)


@register
@stores_arguments
class LabelSmoothing(Regularizer):
    """Trains a classifier on labels that have a `share` spread evenly over the classes.

    Parameters
    ----------
    share : float, default=0.1
        The part of each label that is spread, from 0 to below 1.

    Examples
    --------
    >>> LabelSmoothing(0.05)
    LabelSmoothing(share=0.05)
    """

    name = "label_smoothing"
    acts_on_weights = False

    share: float = 0.1

    def validate(self) -> None:
        require_number(self, "share", at_least=0, below=1)

    @property
    def suits_kernels(self) -> bool:
        return True

    def check_model(self, *, is_linear: bool, has_labels: bool) -> None:
        if not has_labels:
            raise ValueError("LabelSmoothing is for classifiers.")

    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        return replace(total, smoothing=1 - (1 - total.smoothing) * (1 - self.share))


class Augmentation(Regularizer):
    """Alters the training rows at random, afresh in every epoch."""

    acts_on_weights = False

    @abstractmethod
    def transform(self, context: FitContext) -> Transform:
        """The function that alters encoded rows."""

    def add_to(self, total: Regularization, context: FitContext) -> Regularization:
        return replace(total, augmentations=(*total.augmentations, self.transform(context)))


@register
@stores_arguments
class InputNoise(Augmentation):
    """Adds normal noise of standard deviation `scale` to the encoded real columns.

    Parameters
    ----------
    scale : float, default=0.1
        The noise's standard deviation. With the default encoder, it is a share of each column's own
        deviation.
    exclude : str, int or list of them, default=()
        Input columns that stay as they are. Indicators always do.

    Examples
    --------
    >>> InputNoise(0.2)
    InputNoise(scale=0.2)
    """

    name = "input_noise"

    scale: float = 0.1
    _: KW_ONLY
    exclude: Columns = ()

    def validate(self) -> None:
        require_number(self, "scale", at_least=0)

    def transform(self, context: FitContext) -> Transform:
        noisy = context.is_real & ~context.select(self.exclude)
        if not noisy.any():
            raise ValueError(
                "InputNoise has no real column to act on. For indicators, see Dropout(inputs=...)."
            )
        scales = (self.scale * noisy).astype(np.float32)
        return lambda X, rng: X + scales * rng.standard_normal(X.shape, dtype=np.float32)


@register
@stores_arguments
class Augment(Augmentation):
    """Trains on `function(X, rng)` in place of the training rows `X`, some thousands at a time.

    Parameters
    ----------
    function : callable
        `X`, of shape (n_rows, n_features), has the encoded columns in the user's own units, so for
        an array of numbers it is rows of that array. Images come as floats, in their own shape.
        `rng` is a NumPy generator. The result must have the same shape and order of rows.

    Examples
    --------
    >>> jitter = Augment(lambda X, rng: X * rng.uniform(0.9, 1.1, size=(len(X), 1)))
    """

    name = "augment"

    function: Transform | None = None

    def validate(self) -> None:
        if not callable(self.function):
            raise ValueError(f"Augment needs a function (X, rng), not {self.function!r}.")

    def transform(self, context: FitContext) -> Transform:
        def checked(X: Array, rng: np.random.Generator) -> Array:
            assert self.function is not None
            altered = np.asarray(self.function(X, rng), dtype=X.dtype)
            if altered.shape != X.shape:
                raise ValueError(
                    f"Augment's function must return rows of the shape that it was given, "
                    f"{X.shape}, not {altered.shape}."
                )
            if not np.isfinite(altered).all():
                raise ValueError("Augment's function returned NaN or infinity.")
            return altered

        shape = context.image_shape
        return _in_user_units(_on_images(checked, shape) if shape else checked, context)


class ImageAugmentation(Augmentation):
    needs_shared_scale = True
    shape: Sequence[int]

    @abstractmethod
    def transform_images(self, images: Array, rng: np.random.Generator) -> Array:
        """`images` has the axes row, height, width and perhaps channel. It may be overwritten."""

    def standardised(self, center: float, scale: float) -> Self:
        """What does the same to pixels that have all been standardised alike."""
        return self

    def validate(self) -> None:
        sides = np.atleast_1d(self.shape).tolist()
        if len(sides) not in (0, 2, 3) or not all(
            is_number(n, whole=True) and n > 0 for n in sides
        ):
            raise ValueError(
                f"{type(self).__name__}'s shape must be (height, width) or (height, width, "
                f"channels), not {self.shape!r}. Give its other arguments by name."
            )

    def transform(self, context: FitContext) -> Transform:
        name, known = type(self).__name__, context.image_shape
        if not (shape := tuple(self.shape) or known):
            raise ValueError(
                f"{name} needs images, and these rows are a table. Give X as (n, height, width) or "
                f"(n, height, width, channels), or the shape of a row, as in {name}((28, 28))."
            )
        if known and (*known, 1)[:3] != (*shape, 1)[:3]:
            raise ValueError(f"{name} has the shape {shape}, but the images have {known}.")
        if math.prod(shape) != len(context.sources):
            raise ValueError(
                f"Images of shape {shape} have {math.prod(shape):,} values, but a row has "
                f"{len(context.sources):,} encoded columns."
            )
        (piece := copy(self)).shape = shape
        piece.validate()
        if np.ptp(context.centers) or np.ptp(context.scales):
            return _in_user_units(_on_images(piece.transform_images, shape), context)
        piece = piece.standardised(context.centers.item(0), context.scales.item(0))
        return _on_images(piece.transform_images, shape)


@register
@stores_arguments
class ImageShift(ImageAugmentation):
    """Moves a `share` of the images by up to `pixels` along each axis.

    Parameters
    ----------
    shape : tuple of int, optional
        Only for a table with an image in each row, in C order: (height, width) or (height, width,
        channels). An array of images, or a Network with an `input_shape`, gives it.
    pixels : int, default=1
        The longest move along each axis.
    share : float, default=0.5
        The probability that an image is moved.
    fill : float or "edge", default=0.0
        The value of what comes into view. "edge" repeats the image's border, which suits any
        background.

    Examples
    --------
    >>> ImageShift(pixels=2)
    ImageShift(pixels=2)
    """

    name = "image_shift"

    shape: Sequence[int] = ()
    pixels: int = 1
    _: KW_ONLY
    share: float = 0.5
    fill: float | Literal["edge"] = 0.0

    def validate(self) -> None:
        super().validate()
        require_number(
            self, "pixels", at_least=0, below=min(self.shape[:2], default=math.inf), whole=True
        )
        require_number(self, "share", at_least=0, at_most=1)
        if self.fill != "edge":
            require_number(self, "fill")

    def standardised(self, center: float, scale: float) -> Self:
        piece = copy(self)
        piece.fill = self.fill if self.fill == "edge" else (self.fill - center) / scale
        return piece

    def transform_images(self, images: Array, rng: np.random.Generator) -> Array:
        margins = [(0, 0), *[(self.pixels, self.pixels)] * 2, (0, 0)][: images.ndim]
        chosen = np.flatnonzero(rng.random(len(images)) < self.share)
        if self.fill == "edge":
            padded = np.pad(images[chosen], margins, "edge")
        else:
            padded = np.pad(images[chosen], margins, constant_values=self.fill)
        views = np.lib.stride_tricks.sliding_window_view(padded, images.shape[1:3], axis=(1, 2))
        down, across = rng.integers(2 * self.pixels + 1, size=(2, len(chosen)))
        images[chosen] = np.moveaxis(views[np.arange(len(chosen)), down, across], (-2, -1), (1, 2))
        return images


@register
@stores_arguments
class ImageFlip(ImageAugmentation):
    """Mirrors half of the images in training, chosen at random.

    Parameters
    ----------
    shape : tuple of int, optional
        As in `ImageShift`.
    direction : {"horizontal", "vertical"}, default="horizontal"
        "horizontal" mirrors left to right, and "vertical" upside down.

    Examples
    --------
    >>> ImageFlip(direction="vertical")
    ImageFlip(direction='vertical')
    """

    name = "image_flip"

    shape: Sequence[int] = ()
    direction: str = "horizontal"

    def validate(self) -> None:
        super().validate()
        require_choice(self, "direction", ("horizontal", "vertical"))

    def transform_images(self, images: Array, rng: np.random.Generator) -> Array:
        chosen = rng.random(len(images)) < 0.5
        images[chosen] = np.flip(images[chosen], 2 if self.direction == "horizontal" else 1)
        return images


def _on_images(function: Transform, shape: Shape) -> Transform:
    return lambda X, rng: function(X.reshape(len(X), *shape), rng).reshape(X.shape)


def _in_user_units(function: Transform, context: FitContext) -> Transform:
    """Each column has its own scale, so standardisation is undone around the function."""
    # Single precision would round away the differences between values that lie far from 0.
    near_zero = (np.abs(context.centers) < 100 * context.scales).all()

    def wrapped(X: Array, rng: np.random.Generator) -> Array:
        dtype = X.dtype if near_zero else np.float64
        centers, scales = context.centers.astype(dtype), context.scales.astype(dtype)
        return np.asarray((function(X * scales + centers, rng) - centers) / scales)

    return wrapped
