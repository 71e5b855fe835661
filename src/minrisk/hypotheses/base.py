"""What a hypothesis is: a function from rows to scores, written as a graph of named parameters."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from minrisk import autodiff as ad
from minrisk.autodiff.graph import Leaf
from minrisk.hypotheses.cost import RowCost
from minrisk.hypotheses.expansion import BasisExpansion
from minrisk.hypotheses.trend import Trend
from minrisk.layers.mode import PREDICTION, Blocks, Mode
from minrisk.piece import Piece
from minrisk.runtime.arrays import Array, Matrix, Shape
from minrisk.runtime.errors import counted

# So few rows are scored together without a look at the memory that they take.
FEW_ROWS = 16


@dataclass
class Parameters:
    """A model's parameters, as named blocks, grouped by their role.

    Parameters
    ----------
    weights : list of ndarray of shape (n_inputs, n_units)
        The layers that regularizers act on, named "weights_0", "weights_1" and so on. In a
        hypothesis of your own, the first has a row for each encoded column.
    biases : list of ndarray of shape (n_units,)
        Named "biases_0", "biases_1" and so on. They are never regularized.
    free : dict of str to ndarray
        Blocks of any name and shape, such as a curve's constants. They are never regularized.
    statistics : dict of str to ndarray
        Blocks that gradients do not train, such as the running means of batch normalisation.

    Examples
    --------
    >>> parameters = Parameters([np.ones((3, 1))], free={"rate": np.array([0.5])})
    >>> list(parameters.blocks), parameters["rate"]
    (['weights_0', 'rate'], array([0.5]))
    """

    weights: list[Array] = field(default_factory=list)
    biases: list[Array] = field(default_factory=list)
    free: dict[str, Array] = field(default_factory=dict)
    statistics: dict[str, Array] = field(default_factory=dict)

    @property
    def blocks(self) -> dict[str, Array]:
        """Every block by its name: the weights, the biases, the free ones and the statistics."""
        weights = {f"weights_{i}": block for i, block in enumerate(self.weights)}
        biases = {f"biases_{i}": block for i, block in enumerate(self.biases)}
        return weights | biases | self.free | self.statistics

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each block."""
        return {name: np.shape(block) for name, block in self.blocks.items()}

    @property
    def input_weights(self) -> Array:
        """The input layer's weights, with a row per input. A linear model has no others."""
        return self.weights[0]

    @property
    def input_biases(self) -> Array:
        """The input layer's biases."""
        return self.biases[0]

    @property
    def output_biases(self) -> Array:
        """The output layer's biases, which are a linear model's intercepts."""
        return self.biases[-1]

    @property
    def output_weights(self) -> Array:
        """The output layer's weights, with a column per output."""
        return self.weights[-1]

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        """The number of units in each hidden layer."""
        return tuple(len(layer) for layer in self.weights[1:])

    def with_input_layer(self, weights: Array, shift: Array | float = 0.0) -> Parameters:
        """With these weights in the input layer, and `shift` added to its biases."""
        biases = (self.input_biases + shift).astype(self.input_biases.dtype)
        return replace(
            self, weights=[weights, *self.weights[1:]], biases=[biases, *self.biases[1:]]
        )

    def with_output_layer(self, weights: Array, biases: Array) -> Parameters:
        """With these weights and biases in the output layer."""
        return replace(
            self, weights=[*self.weights[:-1], weights], biases=[*self.biases[:-1], biases]
        )

    def __getitem__(self, name: str) -> Array:
        return self.blocks[name]

    def with_blocks(self, arrays: Iterable[Array]) -> Parameters:
        """Parameters with the same names, and these arrays in the order of `blocks`."""
        rest = iter(arrays)
        weights, biases = ([next(rest) for _ in group] for group in (self.weights, self.biases))
        free = {name: next(rest) for name in self.free}
        return Parameters(weights, biases, free, dict(zip(self.statistics, rest, strict=True)))

    @property
    def trained(self) -> list[Array]:
        """The blocks that gradients train, which are all but the statistics."""
        return [*self.weights, *self.biases, *self.free.values()]

    def flattened(self) -> Array:
        """The `trained` blocks as one float64 vector."""
        return np.concatenate(list(map(np.ravel, self.trained)), dtype=np.float64)

    def viewing(self, flat: Array) -> Parameters:
        """The same statistics, with `trained` blocks that are views of a `flattened` vector."""
        parts = np.split(flat, np.cumsum(list(map(np.size, self.trained)))[:-1])
        views = map(np.reshape, parts, map(np.shape, self.trained))
        return self.with_blocks([*views, *self.statistics.values()])

    def leaves(self, flat: Array) -> list[ad.Node]:
        """A variable for each `trained` block, which follows a `flattened` vector as it changes."""
        return list(map(ad.variable, self.viewing(flat).trained))

    def named(self, leaves: Sequence[ad.Node]) -> Blocks:
        """The blocks of a graph: these `leaves`, and the statistics."""
        nodes = *leaves, *(ad.variable(np.asarray(one, float)) for one in self.statistics.values())
        return dict(zip(self.blocks, nodes, strict=True))

    def describe(self) -> str:
        """The number of parameters, in words."""
        if self.free:
            return counted(sum(map(np.size, self.trained)), "parameter")
        return counted(sum(map(np.size, self.weights)), "weight")


class Hypothesis(Piece, ABC):
    """A base for your own hypothesis: define `initial_parameters` and `graph`.

    The autodiff gives the gradients, so it trains under any loss. A model file and the ONNX
    export hold its graph, so they predict without the class.

    Examples
    --------
    >>> import minrisk as mr
    >>> class Decay(mr.Hypothesis):
    ...     def initial_parameters(self, inputs, outputs, rng):
    ...         return mr.Parameters(free={"rate": np.ones(outputs)})
    ...
    ...     def graph(self, x, blocks, dropout):
    ...         return mr.autodiff.exp(-blocks["rate"] * x)
    >>> model = mr.Regressor(Decay(), encoder=None).fit([[0], [1], [2]], [1, 0.5, 0.25])
    >>> model.parameters_["rate"].round(4)
    array([0.6931])
    """

    name: ClassVar[str] = "custom"
    training_dtype: ClassVar[type[np.floating]] = np.float64
    # Whether it is `x @ weights + bias`, which the exact solvers take.
    is_linear: ClassVar[bool] = False
    # Whether it ends in a dense output layer, into which a scale and an offset can be folded.
    has_output_layer: ClassVar[bool] = False
    is_neural: ClassVar[bool] = False
    # Whether it is a kernel machine, which solvers see as a linear model of the kernel's features.
    is_kernel: ClassVar[bool] = False
    intercept = True
    # If given, the graph takes these basis functions in place of the encoded columns.
    expansion: BasisExpansion | None = None
    # If given, it is added to the graph's scores, and is not trained.
    trend: Trend | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """A subclass with a graph of its own does not inherit what held of its parent's."""
        super().__init_subclass__(**options)
        owner = next(kind for kind in cls.__mro__ if "graph" in vars(kind))
        for flag in ("is_linear", "has_output_layer", "is_kernel"):
            setattr(cls, flag, vars(owner).get(flag, False))

    @abstractmethod
    def initial_parameters(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        """Name and shape the parameters, and say where training starts.

        Parameters
        ----------
        inputs, outputs : int
            The numbers of encoded columns, and of scores for each row.
        rng : numpy.random.Generator
            For any random start.

        Returns
        -------
        Parameters
        """

    @abstractmethod
    def graph(self, x: ad.Node, blocks: Blocks, dropout: Mode) -> ad.Node:
        """Write the scores of some rows with `minrisk.autodiff`.

        Parameters
        ----------
        x : Node of shape (n_rows, n_features)
            The encoded rows.
        blocks : mapping of str to Node
            The parameters, by name.
        dropout : callable
            Pass hidden units through it, for `Dropout` to act on them.

        Returns
        -------
        Node of shape (n_rows, n_outputs)
        """

    def initialize(self, inputs: int, outputs: int, rng: np.random.Generator) -> Parameters:
        """The `initial_parameters`, checked against the shape of the rows."""
        name, start = type(self).__name__, self.initial_parameters(inputs, outputs, rng)
        if self.has_output_layer:
            return start
        if not (isinstance(start, Parameters) and start.blocks):
            raise TypeError(f"{name}.initial_parameters must return Parameters, with some blocks.")
        if len(start.blocks) < len(start.weights) + len(start.biases) + len(
            start.free | start.statistics
        ):
            raise ValueError(f"A free block of {name} has the name of its weights or biases.")
        start = start.with_blocks(np.array(b, float, ndmin=1) for b in start.blocks.values())
        are_matrices = all(layer.ndim == 2 for layer in start.weights)
        by_column = start.weights and self.has_column_weights
        if not are_matrices or (by_column and len(start.input_weights) != inputs):
            raise ValueError(
                f"The weights of {name} must be matrices, and the first must have a row for each "
                f"of the {inputs} encoded columns. Give other arrays as free blocks."
            )
        return start

    @property
    def has_input_layer(self) -> bool:
        """Whether the graph starts with `x @ weights_0 + biases_0`, and has no other use of `x`."""
        return self.has_output_layer

    @property
    def image_shape(self) -> Shape | None:
        """(height, width, channels), if it takes each row for an image."""
        return None

    @property
    def has_column_weights(self) -> bool:
        """Whether `weights_0` has a row for each encoded column, so that options can name them."""
        return True

    def weight_groups(self, inputs: int) -> Array:
        """The unit or channel that each row of `weights_0` multiplies."""
        return np.arange(inputs)

    def used_inputs(self, member: Parameters, inputs: int) -> Array:
        """A mask that leaves out the inputs whose weights are known to remove them."""
        if self.has_input_layer:
            return np.asarray(member.input_weights.any(axis=1))
        return np.ones(inputs, bool)

    def ignores_dropout(self, inputs: int) -> bool:
        """Whether it is known to have hidden layers, and none that `Dropout` would act on."""
        return False

    def for_images(self, shape: Shape) -> Hypothesis:
        """For rows that are flattened images of this shape."""
        return self

    def hidden_layers(self) -> tuple[list[int], Callable[[ad.Node], ad.Node]] | None:
        """For a multilayer perceptron: the widths of its hidden layers, and their activation."""
        return None

    @property
    def can_be_monotone(self) -> bool:
        """Whether it is a stack of layers that weights of the right signs make monotone."""
        return self.is_linear

    def of_member(self, member: Parameters) -> Hypothesis:
        """The hypothesis of one member of an ensemble, whose members may differ in shape."""
        return self

    def sources(self, columns: int) -> Array:
        """The encoded column behind each row of the input layer."""
        return np.arange(columns) if self.expansion is None else self.expansion.all_sources

    def inputs(self, X: Matrix) -> Matrix:
        """What the graph takes for these encoded rows."""
        return X if self.expansion is None else self.expansion(X, np.float64)

    def scores(self, X: Matrix, *members: Parameters) -> Array:
        """The scores of the whole model: the graph's, plus any trend."""
        scores = self.graph_scores(X, *members)
        return scores if self.trend is None else np.asarray(scores + self.trend(X))

    def describe(self, members: Sequence[Parameters]) -> str:
        """The hypothesis and its size, in words."""
        return f"{type(self).__name__}, with {members[0].describe()}"

    def graph_scores(self, X: Matrix, *members: Parameters) -> Array:
        """Evaluate the graph in float64. An ensemble's scores are the mean of its members'."""
        scores, (count, columns) = [], X.shape
        size = FEW_ROWS if count <= FEW_ROWS else self.row_cost(members[0], columns).chunk_rows
        for start in range(0, count, size):
            x = Leaf(self.inputs(X[start : start + size]), is_variable=False)
            scores.append(sum(self.graph_at(member, x).value for member in members))
        return np.asarray(np.concatenate(scores) / len(members))

    def slopes(self, X: Array, member: Parameters, directions: Array) -> Array:
        """Each row's gradient of the sum of the graph's scores, weighted by its `directions`."""
        scores = self.graph_at(member, x := ad.variable(X))
        return ad.gradients(ad.sum(scores * directions), [x])[0].value

    def without_intercepts(self, member: Parameters) -> tuple[Parameters, Array | float]:
        """And what to add to its scores, for a graph in float32.

        The output biases hold the targets' mean, beside which float32 would lose all the rest.
        """
        if not self.has_output_layer:
            return member, 0.0
        biases = member.output_biases
        return member.with_output_layer(member.output_weights, np.zeros_like(biases)), biases

    def row_cost(self, member: Parameters, columns: int) -> RowCost:
        """What it takes to score a row with this many encoded columns."""
        width = columns if self.expansion is None else len(self.sources(columns))
        x = Leaf(np.broadcast_to(1.0, (2, width)), is_variable=False)
        return RowCost.of(x, self.graph_at(member, x))

    def graph_at(self, parameters: Parameters, x: ad.Node) -> ad.Node:
        """The graph with these parameters as its leaves."""
        blocks = parameters.blocks.items()
        leaves = {name: ad.variable(np.asarray(block, dtype=np.float64)) for name, block in blocks}
        return self.graph(x, leaves, PREDICTION)
