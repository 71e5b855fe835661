"""How weights start. Each scheme keeps the scale of the signal about the same from layer to layer.

"lecun"        normal, with variance 1 / fan-in                  LeCun and others (1998)
"he"           2 / fan-in, since a rectifier zeroes half         He and others (2015)
"glorot"       2 / (fan-in + fan-out), for the gradient too      Glorot and Bengio (2010)
"orthogonal"   a random matrix with orthonormal columns or rows  Saxe and others (2014)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from minrisk.piece import is_number
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing

Init: TypeAlias = str | float | Callable[[tuple[int, int], np.random.Generator], ArrayLike]
SCHEMES = ("auto", "he", "lecun", "glorot", "orthogonal")


def require_init(owner: object, init: object) -> None:
    is_deviation = is_number(init) and 0 <= init < np.inf  # type: ignore[operator]
    if not (is_deviation or callable(init) or (isinstance(init, str) and init in SCHEMES)):
        raise ValueError(
            f"{type(owner).__name__}'s init must be one of {listing(SCHEMES, 20)}, a standard "
            f"deviation, or a function (shape, rng), not {init!r}."
        )


@dataclass
class WeightRequest:
    """A matrix that a layer has asked for. Each of its units feeds `window` positions."""

    shape: tuple[int, int]
    init: Init
    window: int = 1
    # Whether the next activation is a rectifier, once that is known.
    is_rectified: bool | None = None

    def draw(self, rng: np.random.Generator) -> Array:
        (fan_in, units), init = self.shape, self.init
        if callable(init):
            weights = np.array(init(self.shape, rng), dtype=np.float32)
            if weights.shape != self.shape or not np.isfinite(weights).all():
                raise ValueError(
                    f"The function given as init must return finite numbers of the shape that it "
                    f"is given, {self.shape}, but its result has the shape {weights.shape}."
                )
            return weights
        normal, gain = (
            rng.standard_normal(self.shape, dtype=np.float32),
            1 + bool(self.is_rectified),
        )
        if init == "orthogonal":
            left, _, right = np.linalg.svd(normal, full_matrices=False)
            return np.asarray(left @ right * gain**0.5)
        variances = {
            "auto": gain / fan_in,
            "he": 2 / fan_in,
            "lecun": 1 / fan_in,
            "glorot": 2 / (fan_in + units * self.window),
        }
        return np.asarray(normal * float(variances[init] ** 0.5 if isinstance(init, str) else init))
