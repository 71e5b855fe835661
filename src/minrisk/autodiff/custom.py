"""A user's own operation: a function of arrays, and its vector-Jacobian product as a rule.

The gradient at an input is one more node, which calls the rule with arrays. To differentiate that
node in turn, the rule is called with nodes, and backpropagation goes through the graph it writes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minrisk.autodiff.backpropagation import gradients, unbroadcast
from minrisk.autodiff.graph import Leaf, Node, Operand, Operation, as_node
from minrisk.runtime.arrays import Array, Shape, as_dense


class NoSecondDerivativeError(ValueError):
    """A backward rule that only NumPy can run was to be differentiated."""


def operation(
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    *,
    name: str | None = None,
    shape: Callable[..., Shape] | None = None,
) -> Callable[..., Node]:
    """Make an operation from a NumPy function and its backward rule.

    Parameters
    ----------
    forward : callable
        Takes an array for each input, and returns one array.
    backward : callable
        `backward(g, out, *inputs)` takes the gradient `g` at the result `out`, and returns the
        gradient at the input. For several inputs it returns a tuple, with None for any that has no
        gradient. Second derivatives exist if it uses only operators and `minrisk.autodiff`.
    name : str, optional
        For messages and plots. By default it is the name of `forward`.
    shape : callable, optional
        Takes the inputs' shapes, and returns the result's. By default `forward` is tried on random
        numbers from 0 to 1.

    Returns
    -------
    callable
        Takes nodes or arrays, and returns a node. It passes keywords on to all three functions.

    Examples
    --------
    >>> from minrisk import autodiff as ad
    >>> arctan = operation(np.arctan, lambda g, out, x: g / (1 + x**2))
    >>> ad.value_and_gradients(arctan, 0.0)
    (0.0, [array(1.)])
    """
    if not (callable(forward) and callable(backward)):
        raise ValueError("An operation needs two functions: forward, and its backward rule.")
    return _Definition(forward, backward, name or getattr(forward, "__name__", "forward"), shape)


@dataclass(eq=False, repr=False)
class _Definition:
    """A class and not a closure, so that a model that holds one can be pickled."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    name: str
    shape: Callable[..., Shape] | None
    is_known_pure: bool = False

    def __repr__(self) -> str:
        return f"operation({self.name})"

    def __call__(self, *operands: Operand, **settings: Any) -> Node:
        inputs = tuple(map(as_node, operands))
        if not inputs:
            raise ValueError(f"The operation {self.name} needs at least one input.")
        custom = Custom(self, [node.shape for node in inputs], settings)
        if self.shape is not None:
            custom.shape = tuple(self.shape(*custom.input_shapes, **settings))
        else:
            custom.shape = custom.trial_shape(trial_values(inputs, 0))
            if not self.is_known_pure:
                custom.require_purity(trial_values(inputs, 0), trial_values(inputs, 1))
                self.is_known_pure = True
        return Node(custom, inputs, custom.shape)


def trial_values(inputs: Sequence[Node], seed: int) -> list[Array]:
    """Constants keep their values, since they may be settings or indices."""
    rng = np.random.default_rng(seed)
    return [
        as_dense(node.data)
        if isinstance(node, Leaf) and not node.is_variable
        else rng.random(node.shape)
        for node in inputs
    ]


def _call_on_copies(function: Callable[..., Any], arrays: Sequence[Array]) -> Any:
    """A user's function may write into its arguments, which other nodes still need."""
    return function(*map(np.array, arrays))


class Custom(Operation):
    """One use of a definition. No built-in name has a space, so no kernel is taken for it."""

    shape: Shape

    def __init__(
        self, definition: _Definition, input_shapes: list[Shape], settings: dict[str, Any]
    ) -> None:
        vjps = (partial(self._vjp, place) for place in range(len(input_shapes)))
        super().__init__(f"custom {definition.name}", self._forward, *vjps)
        self.label, self.input_shapes = definition.name, input_shapes
        self._function = partial(definition.forward, **settings)
        self._rule = partial(definition.backward, **settings)

    @np.errstate(all="ignore")
    def trial_shape(self, values: list[Array]) -> Shape:
        try:
            result = _call_on_copies(self._function, values)
        except (ValueError, ArithmeticError, IndexError, AssertionError) as error:
            raise ValueError(
                f"To find its shape, the operation {self.label} was tried on random inputs of "
                f"shapes {self.input_shapes}, and failed: {error}. If it needs special inputs, "
                "give the `shape` argument."
            ) from error
        if result is None or isinstance(result, tuple):
            raise ValueError(
                f"The forward function of {self.label} must return one array. Its rule is given "
                "the inputs and the result, so it needs no cache."
            )
        return tuple(np.shape(result))

    @np.errstate(all="ignore")
    def require_purity(self, values: list[Array], others: list[Array]) -> None:
        """Calls come in any order and from any thread, so none may leave a state for another."""
        found = []
        for between in (values, others):
            out = self._forward(*values)
            self._forward(*between)
            g = np.random.default_rng(0).random(out.shape)
            by_inputs = [self._gradient(place, g, out, *values) for place in range(len(values))]
            found.append(np.concatenate([one.ravel() for one in (out, *by_inputs)]))
        if not np.allclose(found[0], found[1], rtol=1e-6, atol=1e-12, equal_nan=True):
            raise ValueError(
                f"The operation {self.label} gives different results for the same arguments, as it "
                "does if it draws random numbers, or keeps something for its rule. Work out what "
                "the rule needs from its arguments, and pass noise in from scope.uniform."
            )

    def _forward(self, *arrays: Array) -> Array:
        result = _call_on_copies(self._function, arrays)
        found = np.asarray(as_node(result).value, dtype=np.result_type(*arrays))
        if found.shape != self.shape:
            raise ValueError(
                f"The operation {self.label} gave the shape {found.shape} in place of "
                f"{self.shape}. Its result's shape must follow from its inputs' shapes alone."
            )
        return found

    def _vjp(self, place: int, *nodes: Node) -> Node:
        vjps = (partial(self._second_vjp, place, by) for by in range(len(nodes)))
        backward = Operation(f"{self.name} vjp {place}", partial(self._gradient, place), *vjps)
        return Node(backward, nodes, self.input_shapes[place])

    def _gradient(self, place: int, *arrays: Array) -> Array:
        found = self._select(place, _call_on_copies(self._rule, arrays))
        return np.asarray(found.value, dtype=np.result_type(*arrays))

    def _second_vjp(self, place: int, by: int, h: Node, gradient: Node, *nodes: Node) -> Node:
        # `out` depends on the inputs. Through a node of its own, each gets its partial derivative.
        arguments = [node * 1 for node in nodes]
        try:
            results = self._rule(*arguments)
        except (TypeError, AttributeError, ValueError) as error:
            raise NoSecondDerivativeError(
                f"The operation {self.label} has no second derivative, since its backward rule "
                "takes arrays only. Hessians, and a loss that is declared smooth, need one. Write "
                "the rule with operators and minrisk.autodiff, in place of NumPy's functions."
            ) from error
        return gradients((self._select(place, results) * h).sum(), [arguments[by]])[0]

    def _select(self, place: int, results: Any) -> Node:
        """One input's gradient from what the rule returned, in that input's shape."""
        shapes, count = self.input_shapes, len(self.input_shapes)
        parts = results if isinstance(results, tuple | list) else [results]
        if results is None or len(parts) != count:
            wanted = f"a tuple of {count} gradients, one per input" if count > 1 else "one gradient"
            raise ValueError(f"The backward rule of {self.label} must return {wanted}.")
        found = as_node(np.zeros(shapes[place]) if parts[place] is None else parts[place])
        if found.shape != shapes[place] and found.shape != _broadcast_shape(shapes):
            raise ValueError(
                f"The backward rule of {self.label} gives a gradient of shape {found.shape} for "
                f"input {place}, which has the shape {shapes[place]}."
            )
        return unbroadcast(found, shapes[place])


def _broadcast_shape(shapes: Sequence[Shape]) -> Shape | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None
