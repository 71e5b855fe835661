"""The kernel machine, `z = Σⱼ αⱼ k(x, cⱼ) + b`, for centres cⱼ and a kernel of `d = ‖x − c‖₂`.

rbf       k = exp(−d² / (2ℓ²))
laplace   k = exp(−d / ℓ), the Matérn kernel with ν = ½

Rasmussen and Williams (2006), Gaussian Processes for Machine Learning, 4.2.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from minrisk import autodiff as ad
from minrisk.hypotheses.base import Hypothesis, Parameters
from minrisk.hypotheses.cost import ENTRY_COST, RowCost
from minrisk.hypotheses.distances import HUGE, Distances
from minrisk.layers.mode import Blocks, Mode
from minrisk.piece import require_choice, require_number, stores_arguments
from minrisk.runtime import blas
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.errors import counted

KINDS = ("rbf", "laplace")
# A squared distance below this share of the squared norms is only their rounding.
ROUNDING = 1e-14
# A gigabyte, and half of what an ONNX file can hold.
MAX_GRAPH_ENTRIES = 2**27


@stores_arguments
class Kernel(Hypothesis):
    """A kernel machine, `z = Σⱼ αⱼ k(x, cⱼ) + b`. Its centres `cⱼ` are training rows, and are kept.

    It is linear in the kernel's features, so the exact solvers fit it. `L2` penalizes the
    function's norm in the kernel's Hilbert space: with the hinge loss that is the support vector
    machine, and with the squared loss kernel ridge regression. `L1`, `ElasticNet` and `GroupLasso`
    penalize α, and the model then keeps only the centres that have a weight.

    Parameters
    ----------
    kind : {"rbf", "laplace"}, default="rbf"
        With `d` the Euclidean distance between two encoded rows, "rbf" is
        `exp(−d² / (2·length_scale²))`, and "laplace" is `exp(−d / length_scale)`.
    length_scale : float, optional
        In the units of the encoded columns. By default it is half the root mean square distance
        between the training rows.
    max_centers : int, optional
        If there are more distinct rows, a random sample of this many are the centres (Nyström's
        method). By default it is 2,000, and falls to 256 as the rows grow from 33,000 to 260,000.
        If no strength is to be tuned, up to 4,000 rows are all centres.

    Examples
    --------
    >>> import minrisk as mr
    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    >>> svm = mr.Classifier(Kernel("rbf", 1.0), "hinge", mr.L2(0.01)).fit(X, y)
    >>> svm.predict(X), svm.result_.status
    (array([0, 1, 1, 0]), 'optimal')
    """

    name, is_kernel = "kernel", True

    kind: str = "rbf"
    length_scale: float | None = None
    _: KW_ONLY
    max_centers: int | None = None

    def validate(self) -> None:
        require_choice(self, "kind", KINDS)
        if self.length_scale is not None:
            require_number(self, "length_scale", above=0)
        if self.max_centers is not None:
            require_number(self, "max_centers", at_least=1, whole=True)

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        raise ValueError("A Kernel has no parameters until a fit has chosen its centres.")

    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        raise ValueError("A Kernel has no graph until a fit has chosen its centres.")


@stores_arguments
class KernelExpansion(Kernel):
    """A fitted `Kernel`. Its weights are α, with a row for each of the `centers`.

    Those are in the units of the encoded columns. Any `column_scales` multiply each column's
    differences before a distance is taken.
    """

    is_kernel = True

    length_scale: float = 1.0
    centers: Matrix = None
    column_scales: Array | None = None

    def __repr__(self) -> str:
        return f"KernelExpansion(kind={self.kind!r}, length_scale={self.length_scale:.6g})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "distances"}

    @cached_property
    def distances(self) -> Distances:
        return Distances(self.centers, self.column_scales)

    @property
    def has_column_weights(self) -> bool:
        return False

    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        return Parameters([np.zeros((self.centers.shape[0], outputs))], [np.zeros(outputs)])

    def pruned(self, member: Parameters) -> tuple[Self, Parameters]:
        """Without the centres that have no weight. A constant model keeps one."""
        kept = np.flatnonzero(member.input_weights.any(axis=1))
        kept = kept if len(kept) else np.zeros(1, int)
        kernel = replace(self, centers=self.centers[kept])
        return kernel, member.with_input_layer(member.input_weights[kept])

    def matrix(self, X: Matrix) -> Array:
        """`k(x, c)` for each encoded row and centre."""
        return kernel_values(self.kind, self.distances.squared(X), self.length_scale)

    def graph_scores(self, X: Matrix, *members: Parameters) -> Array:
        (member,) = members
        blocks = self.distances.blocks(X.shape[0])
        # The products are so thin that threads on a busy machine would mostly wait for each other.
        with blas.single_threaded():
            scores = [self.matrix(X[at]) @ member.input_weights for at in blocks]
        return np.asarray(np.concatenate(scores) + member.output_biases)

    def slopes(self, X: Array, member: Parameters, directions: Array) -> Array:
        """By the formula, since the graph would make sparse centres dense."""
        distances = self.distances
        squares = distances.squared(X)
        # ∂k/∂x is this times c − x. At its cusp, "laplace" counts as flat.
        pulls = kernel_values(self.kind, squares, self.length_scale) / self.length_scale
        pulls /= (
            self.length_scale if self.kind == "rbf" else np.sqrt(np.where(squares, squares, np.inf))
        )
        pulls *= directions @ member.input_weights.T
        own = pulls.sum(axis=1, keepdims=True) * as_dense(distances.move(X))
        return np.asarray((pulls @ distances.moved - own) * distances.scales)

    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        distances, (count, columns) = self.distances, self.centers.shape
        if count * columns > MAX_GRAPH_ENTRIES:
            raise ValueError(
                f"A graph cannot hold {count:,} centres of {columns:,} columns, since they would "
                "be dense in it. Lower the Kernel's max_centers."
            )
        moved = (ad.clip(x, -HUGE, HUGE) - distances.origin) * distances.scales
        sums = ad.sum(moved * moved, axis=1, keepdims=True) + distances.norms
        squares = sums + moved @ (-2 * as_dense(distances.moved).T)
        if self.kind == "rbf":
            exponents = ad.relu(squares) / self.length_scale / (2 * self.length_scale)
        else:
            # A square root would magnify the rounding of a row's distance from itself.
            is_apart = squares > ROUNDING * sums
            exponents = ad.sqrt(ad.where(is_apart, squares, 1.0)) * is_apart / self.length_scale
        return ad.exp(-exponents) @ blocks["weights_0"] + blocks["biases_0"]

    def row_cost(self, member: Parameters, columns: int) -> RowCost:
        count, outputs = member.input_weights.shape
        return RowCost(max(count, columns), self.centers.size + count * (5 * ENTRY_COST + outputs))

    def describe(self, members: Sequence[Parameters]) -> str:
        centers = counted(self.centers.shape[0], "centre")
        scales = "" if self.column_scales is None else " on learnt column scales"
        return f"{self.kind} kernel of length scale {self.length_scale:.3g}{scales}, with {centers}"


@np.errstate(over="ignore", under="ignore")
def kernel_values(kind: str, squared_distances: Array, length_scale: float) -> Array:
    if kind == "rbf":
        exponents = squared_distances / length_scale
        exponents /= -2 * length_scale
    else:
        exponents = np.sqrt(squared_distances)
        exponents /= -length_scale
    # Products of smaller values would be subnormal, which is many times slower.
    exponents[exponents < -100] = -np.inf
    return np.asarray(np.exp(exponents, out=exponents))
