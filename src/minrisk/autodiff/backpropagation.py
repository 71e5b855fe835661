"""Reverse-mode automatic differentiation (backpropagation), and its check by finite differences.

The adjoint of a node `u` is the derivative of the output by `u`. By the chain rule it is the sum of
`adjoint(v) · ∂v/∂u` over the nodes `v` that use `u`, so one sweep from the output finds them all.
Baydin and others (2018), Automatic differentiation in machine learning: a survey.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from minrisk.autodiff import functions
from minrisk.autodiff.forward import as_function, topological_order
from minrisk.autodiff.graph import Leaf, Node, as_node, reshape
from minrisk.runtime.arrays import Array, Shape


def variable(value: ArrayLike) -> Leaf:
    """Make a leaf to differentiate by. A float array is shared, not copied.

    Parameters
    ----------
    value : array-like
        Of any shape. It is converted to float64, unless it is float32.

    Returns
    -------
    Node of the shape of value
        The leaf.

    Examples
    --------
    >>> w = variable([1.0, 2.0])
    >>> w.shape
    (2,)
    """
    data = np.asarray(value)
    if data.dtype != np.float32:
        data = np.asarray(data, dtype=np.float64)
    return Leaf(data, is_variable=True)


def evaluate(outputs: Sequence[Node]) -> list[Array]:
    """Compute several nodes with NumPy, doing their common work once.

    Parameters
    ----------
    outputs : sequence of Node
        The nodes to compute.

    Returns
    -------
    list of ndarray
        The value of each node, in its shape.

    Examples
    --------
    >>> x = variable([1.0, 2.0])
    >>> evaluate([x + 1, x * x])
    [array([2., 3.]), array([1., 4.])]
    """
    return as_function(outputs, ())()


def flat_values(nodes: Sequence[Node]) -> Array:
    return np.concatenate(list(map(np.ravel, evaluate(nodes))), dtype=np.float64)


def gradients(output: Node, by: Sequence[Node]) -> list[Node]:
    """Backpropagate from a scalar. The gradients are nodes, so they can be differentiated again.

    Parameters
    ----------
    output : Node of shape ()
        The scalar to differentiate.
    by : sequence of Node
        The nodes to differentiate by.

    Returns
    -------
    list of Node
        A gradient for each node of `by`, in its shape. It is 0 if `output` does not depend on it.

    Examples
    --------
    >>> x = variable(3.0)
    >>> (first,) = gradients(x * x * x, [x])
    >>> (second,) = gradients(first, [x])
    >>> float(first.value), float(second.value)
    (27.0, 18.0)
    """
    if output.shape != ():
        raise ValueError(f"Gradients need a scalar, not shape {output.shape}. Sum it first.")
    order = topological_order([output])
    requires_gradient = set(by)
    for node in order:
        if not requires_gradient.isdisjoint(node.inputs):
            requires_gradient.add(node)

    adjoints = {output: as_node(1.0)}
    for node in reversed(order):
        if node.operation is None or node not in adjoints:
            continue
        for source, vjp in zip(node.inputs, node.operation.vjps, strict=True):
            if vjp is not None and source in requires_gradient:
                term = unbroadcast(vjp(adjoints[node], node, *node.inputs), source.shape)
                adjoints[source] = adjoints[source] + term if source in adjoints else term
    return [adjoints[node] if node in adjoints else as_node(np.zeros(node.shape)) for node in by]


def unbroadcast(gradient: Node, shape: Shape) -> Node:
    """An entry that was broadcast to many places gets the sum of their gradients."""
    if gradient.shape == shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    axes = tuple(i for i, length in enumerate(padded) if length == 1)
    return reshape(functions.sum(gradient, axes, keepdims=True), shape)


def hessian_vector_product(
    gradient: Sequence[Node], vector: Sequence[Node], leaves: Sequence[Node]
) -> list[Node]:
    """The Hessian-vector product `Hv = ∇(gradient · v)`, by backpropagating a second time."""
    first, *others = (functions.sum(g * v) for g, v in zip(gradient, vector, strict=True))
    return gradients(sum(others, first), leaves)


def value_and_gradients(
    function: Callable[..., Node], *arguments: ArrayLike
) -> tuple[float, list[Array]]:
    """Evaluate a scalar function of nodes, and its gradient by each argument.

    Parameters
    ----------
    function : callable
        Takes a node for each argument, and returns a node of shape ().
    *arguments : array-like
        The point at which to differentiate. Each may have any shape.

    Returns
    -------
    value : float
        The function's value.
    gradients : list of ndarray
        One for each argument, in its shape.

    Examples
    --------
    >>> value_and_gradients(lambda a, b: a * b, 2.0, 5.0)
    (10.0, [array(5.), array(2.)])
    """
    leaves = [variable(argument) for argument in arguments]
    output = function(*leaves)
    value, *derivatives = evaluate([output, *gradients(output, leaves)])
    return float(value), [np.array(derivative) for derivative in derivatives]


def check_gradients(
    function: Callable[..., Node],
    *arguments: ArrayLike,
    step: float = 1e-6,
    tolerance: float = 1e-5,
) -> float:
    """Compare backpropagation with central differences, entry by entry, in float64.

    Parameters
    ----------
    function : callable
        Takes a node for each argument, and returns a node of shape ().
    *arguments : array-like
        The point at which to differentiate. Each may have any shape. Choose a point away from
        kinks, such as ReLU's at 0.
    step : float, default=1e-6
        How far each entry is moved either way, times its size if that is above 1.
    tolerance : float, default=1e-5
        An error above it raises an AssertionError that names the entry.

    Returns
    -------
    float
        The largest error relative to the gradient's size.

    Examples
    --------
    >>> check_gradients(lambda a, b: a * b * b, 2.0, 5.0) < 1e-8
    True
    """
    points = [np.array(argument, dtype=np.float64) for argument in arguments]
    value, derivatives = value_and_gradients(function, *points)
    max_error = 0.0
    for position, (point, derivative) in enumerate(zip(points, derivatives, strict=True)):
        for entry in np.ndindex(point.shape):
            centre = float(point[entry])
            h = step * max(1.0, abs(centre))
            values = []
            for moved in (centre + h, centre - h):
                point[entry] = moved
                values.append(float(function(*map(variable, points)).value))
            point[entry] = centre
            estimate = (values[0] - values[1]) / (2 * h)
            # Differences cannot resolve a derivative below the rounding of the function's value.
            rounding = 8 * np.finfo(np.float64).eps * abs(value) / h
            size = max(np.abs(derivative).max(), abs(estimate), rounding / tolerance, 1e-300)
            error = abs(derivative[entry] - estimate) / size
            if not error <= tolerance:
                raise AssertionError(
                    f"Argument {position}, entry {entry}: backpropagation gives "
                    f"{derivative[entry]:.8g}, but finite differences give {estimate:.8g}."
                )
            max_error = max(max_error, float(error))
    return max_error
