"""The kinds of array that the package passes around."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
# A 2-D NumPy array or a SciPy CSR array. They share no base class.
Matrix: TypeAlias = Any


@dataclass(frozen=True)
class Standardised:
    """`(values − center) / scale` in float32, computed only for the rows that are asked for."""

    values: Array
    center: float
    scale: float

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        out = np.empty(self.shape, dtype or np.float32)
        np.subtract(self.values, np.float64(self.center), out=out, casting="same_kind")
        out /= self.scale
        return out


def as_dense(matrix: Matrix, dtype: DTypeLike | None = None) -> Array:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix, dtype=dtype)


def beside(matrix: Matrix, more: Array) -> Matrix:
    """With further columns, in the matrix's own layout and dtype."""
    if isinstance(matrix, np.ndarray):
        return np.hstack([matrix, more], dtype=matrix.dtype)
    return sparse.hstack([matrix, sparse.csr_array(more)], format="csr", dtype=matrix.dtype)


def number_integers(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each one's position among them. Small ones need no sort."""
    if len(values) and values.min() >= 0 and values.max() < 4 * len(values):
        is_used = np.bincount(values := values.astype(np.int64, copy=False)) > 0
        return np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[values]
    distinct, positions = np.unique(values, return_inverse=True)
    return distinct, positions.astype(np.int64, copy=False)
