"""The loss surface around a fitted model: gradients by layer, the Hessian's spectrum, and a slice.

The Lanczos method finds the largest eigenvalues (Golub and Van Loan, 2013, Matrix Computations,
chapter 10). It needs only Hessian-vector products, `H v = ∇(∇L · v)`, which autodiff gives.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, eigsh

from minrisk import autodiff as ad
from minrisk.analysis.objective import empirical_risk, labelled_rows, row_docs
from minrisk.autodiff.backpropagation import flat_values, hessian_vector_product
from minrisk.hypotheses.base import SCORING_ROWS
from minrisk.layers.mode import PREDICTION
from minrisk.model import Fitted, as_model
from minrisk.runtime.arrays import Array, as_dense
from minrisk.runtime.threads import ThreadPool

# A unit is saturated where its slope is below this share of the activation's slope just above 0.
SATURATION = 0.05


@dataclass(frozen=True)
class LayerStatistics:
    """How well gradients flow through each layer. See `layer_statistics`."""

    gradients: Array
    saturated: Array
    dead: Array


@row_docs
def layer_statistics(model: Fitted, X: Any, y: Any, **fit_arguments: Any) -> LayerStatistics:
    """How well gradients flow through a fitted network on these rows.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted `MLP` that is not an ensemble.
    {X_y}
    {fit_arguments}

    Returns
    -------
    LayerStatistics
        `gradients`, of shape (n_hidden_layers + 1,), is the root mean square of the gradient in
        each layer's weights. `saturated` and `dead` have shape (n_hidden_layers,): the share of
        activations that are flat, and of units that are flat at every row.

    Examples
    --------
    >>> from minrisk import MLP, Classifier
    >>> X, y = [[0], [1], [2], [3]], [0, 1, 1, 0]
    >>> layer_statistics(Classifier(MLP((8, 8))).fit(X, y), X, y).dead.shape
    (2,)
    """
    surface = _LossSurface(model, X, y, fit_arguments)
    if not (hidden := surface.hypothesis.hidden_layers()):
        raise ValueError("layer_statistics needs a network.")
    widths, activation = hidden
    threshold = SATURATION * _slopes(activation, np.array([1e-9]))
    layers = len(surface.start.weights)
    weights, biases = surface.leaves[:layers], surface.leaves[layers:]
    gradients = [np.zeros(layer.shape) for layer in weights]
    saturated = [np.zeros(width) for width in widths]
    for x, loss in surface.chunks():
        for total, part in zip(gradients, ad.evaluate(ad.gradients(loss, weights)), strict=True):
            total += part
        for count, weight, bias in zip(saturated, weights, biases, strict=False):
            preactivations = (x @ weight + bias).value
            count += (np.abs(_slopes(activation, preactivations)) < threshold).sum(axis=0)
            x = activation(ad.variable(preactivations))
    return LayerStatistics(
        np.array([np.sqrt(np.mean(np.square(gradient))) for gradient in gradients]),
        np.array([count.mean() / surface.rows.count for count in saturated]),
        np.array([np.mean(count == surface.rows.count) for count in saturated]),
    )


@row_docs
def hessian_eigenvalues(
    model: Fitted, X: Any, y: Any, count: int = 1, **fit_arguments: Any
) -> Array:
    """The largest curvatures of the mean loss on these rows, by Hessian-vector products.

    Large ones mark a sharp minimum. They refer to the weights on the encoded columns and the
    biases, and leave out the regularizer.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model that is not an ensemble.
    {X_y}
    count : int, default=1
        How many to find, at most the number of parameters.
    {fit_arguments}

    Returns
    -------
    ndarray of shape (count,)
        The eigenvalues, largest first.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[3], [-3]], [1, 2]
    >>> hessian_eigenvalues(Regressor(regularizer=None, encoder=None).fit(X, y), X, y, 2).round(6)
    array([9., 1.])
    """
    return _LossSurface(model, X, y, fit_arguments).top_eigenpairs(count)[0]


@row_docs
def loss_slice(model: Fitted, X: Any, y: Any, distances: ArrayLike, **fit_arguments: Any) -> Array:
    """The mean loss on the plane of the two sharpest directions through a model's weights.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted model that is not an ensemble.
    {X_y}
    distances : array-like of shape (n_distances,)
        How far to move the parameters along each direction. 0 is the model itself.
    {fit_arguments}

    Returns
    -------
    ndarray of shape (n_distances, n_distances)
        Entry `[i, j]` lies `distances[i]` along the sharpest, and `distances[j]` along the next.

    Examples
    --------
    >>> from minrisk import Regressor
    >>> X, y = [[3], [-3]], [1, 2]
    >>> loss_slice(Regressor(regularizer=None, encoder=None).fit(X, y), X, y, [0, 1]).round(6)
    array([[0. , 0.5],
           [4.5, 5. ]])
    """
    surface, steps = _LossSurface(model, X, y, fit_arguments), np.ravel(distances)
    directions, centre = surface.top_eigenpairs(2)[1], surface.theta.copy()
    losses = np.zeros((len(steps), len(steps)))
    for _, loss in surface.chunks():
        for place in np.ndindex(losses.shape):
            surface.theta[:] = centre + directions @ steps[list(place)]
            losses[place] += loss.value
    return losses


class _LossSurface:
    """The loss as a graph of `leaves`, which are views of the flat float64 parameters `theta`."""

    def __init__(self, model: Fitted, X: Any, y: Any, fit_arguments: dict[str, Any]) -> None:
        if (model := as_model(model)).is_ensemble:
            raise ValueError("An ensemble has no one loss surface. Take one of its members_.")
        part = labelled_rows(model, X, y, fit_arguments)
        setup, parameters = empirical_risk(model, part, ThreadPool())
        self.rows, self.loss, self.hypothesis = setup.problem.rows, model.loss, model.hypothesis
        self.start, self.theta = parameters, parameters.flattened()
        self.leaves = parameters.leaves(self.theta)

    def chunks(self) -> Iterator[tuple[ad.Node, ad.Node]]:
        """Some rows' inputs, and their part of the mean loss."""
        rows, hypothesis = self.rows, self.hypothesis
        blocks = dict(zip(self.start.blocks, self.leaves, strict=True))
        for start in range(0, rows.count, SCORING_ROWS):
            span = slice(start, start + SCORING_ROWS)
            x = ad.variable(as_dense(hypothesis.inputs(rows.X[span])))
            scores = hypothesis.graph(x, blocks, PREDICTION)
            if trend := hypothesis.trend:
                scores = scores + trend(rows.X[span])
            losses = self.loss.graph(ad.variable(rows.y[span]), scores)
            yield x, ad.sum(losses * rows.normalised_weights[span, None])

    def top_eigenpairs(self, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues in descending order, and their eigenvectors as columns."""
        size = len(self.theta)
        if not 1 <= count <= size:
            raise ValueError(f"count must be from 1 to the {size:,} parameters, not {count!r}.")
        blocks = self.start.leaves(direction := np.zeros(size))
        gradients = [ad.gradients(loss, self.leaves) for _, loss in self.chunks()]
        products = [hessian_vector_product(one, blocks, self.leaves) for one in gradients]

        def matvec(vector: Array) -> Array:
            direction[:] = vector.ravel()
            return np.asarray(np.sum(list(map(flat_values, products)), axis=0))

        start = np.random.default_rng(0).normal(size=size)
        if not matvec(start).any():
            return np.zeros(count), np.eye(size, count)
        if count >= size - 1:
            values, vectors = np.linalg.eigh([matvec(unit) for unit in np.eye(size)])
        else:
            operator = LinearOperator((size, size), matvec, dtype=np.float64)
            values, vectors = eigsh(operator, count, which="LA", v0=start, tol=1e-7)
        return values[::-1][:count], vectors[:, ::-1][:, :count]


def _slopes(activation: Callable[[ad.Node], ad.Node], preactivations: Array) -> Array:
    leaf = ad.variable(preactivations)
    return ad.gradients(ad.sum(activation(leaf)), [leaf])[0].value
