"""Convolution and pooling layers, on images with the axes (row, height, width, channel).

LeCun, Bottou, Bengio and Haffner (1998), Gradient-based learning applied to document recognition.
"""

from dataclasses import KW_ONLY

from minrisk import autodiff as ad
from minrisk.autodiff.pooling import pooling_window
from minrisk.autodiff.windows import Sides, Window
from minrisk.layers.base import Layer, Scope
from minrisk.layers.initialization import Init, require_init
from minrisk.piece import require_choice, require_number, stores_arguments
from minrisk.runtime.docstrings import shared_docs

_documented = shared_docs(
    window="""
    Parameters
    ----------
    size : int or pair of int, default=2
        The window's height and width. Pixels beyond the last whole window are left out.
    stride : int or pair of int, optional
        The distance between windows. By default it is `size`."""
)


def _images(layer: Layer, x: ad.Node) -> ad.Node:
    if x.ndim != 4:
        raise ValueError(
            f"{type(layer).__name__} needs images, but gets rows of shape {x.shape[1:]}. Put it "
            "before any Dense or Flatten, and give X the shape (n, height, width) or (n, height, "
            "width, channels). For a table of pixels, give Network an input_shape."
        )
    return x


@stores_arguments
class Conv2D(Layer):
    """A convolution: each output channel is one small kernel, applied at every position.

    Its weights are a matrix with a column for each output channel. That reshapes to
    (height, width, input channels, channels).

    Parameters
    ----------
    channels : int
        The number of output channels.
    size : int or pair of int, default=3
        The kernel's height and width.
    stride : int or pair of int, default=1
        The distance between positions. A stride of 2 halves each side.
    padding : "same", "valid", int or pair of int, default="same"
        The zeros to put on each side. "same" keeps the size at a stride of 1, and "valid" is 0.
    bias : bool, default=True
        Whether each channel has a bias. Before `BatchNorm` it has no effect.
    init : str, float or callable, optional
        How the kernels start, if not as the network's `init` says.

    Examples
    --------
    >>> Conv2D(32, 5, stride=2)
    Conv2D(channels=32, size=5, stride=2)
    """

    name = "conv2d"

    channels: int
    size: Sides = 3
    stride: Sides = 1
    padding: Sides | str = "same"
    _: KW_ONLY
    bias: bool = True
    init: Init | None = None

    def validate(self) -> None:
        require_number(self, "channels", at_least=1, whole=True)
        require_choice(self, "bias", (True, False))
        self._window()
        if self.init is not None:
            require_init(self, self.init)

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        (height, width), inputs = self._window().size, _images(self, x).shape[3]
        weights = scope.weights(height * width * inputs, self.channels, self.init, height * width)
        kernel = ad.reshape(weights, (height, width, inputs, self.channels))
        maps = ad.conv2d(x, kernel, self.stride, self.padding)
        return maps + scope.biases(self.channels) if self.bias else maps

    def _window(self) -> Window:
        return Window.of(self.size, self.stride, self.padding, "Conv2D")


@stores_arguments
class Pooling(Layer):
    size: Sides = 2
    stride: Sides | None = None

    def validate(self) -> None:
        pooling_window(self.size, self.stride, type(self).__name__)


@_documented
class MaxPool(Pooling):
    """The largest value in each window of each channel.

    {window}

    Examples
    --------
    >>> MaxPool(3, stride=2)
    MaxPool(size=3, stride=2)
    """

    name = "max_pool"

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return ad.max_pool(_images(self, x), self.size, self.stride)


@_documented
class AveragePool(Pooling):
    """The mean of each window of each channel.

    {window}

    Examples
    --------
    >>> AveragePool(4)
    AveragePool(size=4)
    """

    name = "average_pool"

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        return ad.average_pool(_images(self, x), self.size, self.stride)


class GlobalAveragePool(Layer):
    """The mean of each channel over the whole image, which leaves a unit for each channel.

    Examples
    --------
    >>> GlobalAveragePool()
    GlobalAveragePool()
    """

    name = "global_average_pool"

    def forward(self, x: ad.Node, scope: Scope) -> ad.Node:
        rows, height, width, channels = _images(self, x).shape
        return ad.reshape(ad.average_pool(x, (height, width)), (rows, channels))
