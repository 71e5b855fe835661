"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]
# A 2-D NumPy array or a SciPy CSR array. They share no base class.
Matrix: TypeAlias = Any
