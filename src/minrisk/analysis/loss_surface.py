"""The loss surface around a fitted model: the Hessian's spectrum, and a slice.

The Lanczos method finds the largest eigenvalues (Golub and Van Loan, 2013, Matrix Computations,
chapter 10). It needs only Hessian-vector products, `H v = ∇(∇L · v)`, which autodiff gives.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator, eigsh

from minrisk import autodiff as ad
from minrisk.analysis.objective import empirical_risk, labelled_rows, row_docs
from minrisk.autodiff.backpropagation import flat_values, hessian_vector_product
from minrisk.layers.mode import PREDICTION, Mode
from minrisk.losses.cox import PartialLikelihood
from minrisk.losses.shifted import Shifted
from minrisk.model import Fitted, as_model
from minrisk.runtime.arrays import Array, as_dense
from minrisk.runtime.threads import ThreadPool


@row_docs
def hessian_eigenvalues(
    model: Fitted, X: Any, y: Any, count: int = 1, **fit_arguments: Any
) -> Array:
    """The largest curvatures of the mean loss on these rows, by Hessian-vector products.

    Large ones mark a sharp minimum. They refer to the weights on the encoded columns and the
    biases, and leave out the regularizer. Running statistics are held fixed.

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
    return LossSurface(model, X, y, fit_arguments).top_eigenpairs(count)[0]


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
    surface, steps = LossSurface(model, X, y, fit_arguments), np.ravel(distances)
    directions, centre = surface.top_eigenpairs(2)[1], surface.theta.copy()
    losses = np.zeros((len(steps), len(steps)))
    for loss in surface.chunks():
        for place in np.ndindex(losses.shape):
            surface.theta[:] = centre + directions @ steps[list(place)]
            losses[place] += loss.value
    return losses


class LossSurface:
    """The loss as a graph of `leaves`, which are views of the flat float64 parameters `theta`."""

    def __init__(self, model: Fitted, X: Any, y: Any, fit_arguments: dict[str, Any]) -> None:
        if (model := as_model(model)).is_ensemble:
            raise ValueError("An ensemble has no one loss surface. Take one of its members_.")
        part = labelled_rows(model, X, y, fit_arguments)
        setup, parameters = empirical_risk(model, part, ThreadPool())
        self.rows, self.loss, self.hypothesis = setup.problem.rows, model.loss, model.hypothesis
        if self.rows.has_offsets:
            self.loss = Shifted(self.loss)
        if setup.nystroem:
            self.hypothesis = setup.problem.hypothesis
        self.start, self.theta = parameters, parameters.flattened()
        self.leaves, self.y = parameters.leaves(self.theta), self.rows.y
        if isinstance(likelihood := setup.problem.loss, PartialLikelihood):
            # At a fixed baseline, the rows have losses of their own with the same gradient.
            self.y = likelihood.separable_targets(model.scores(part.X)[part.weights > 0])

    def chunks(self, mode: Mode = PREDICTION) -> Iterator[ad.Node]:
        """The mean loss in parts, each from as many rows as take bounded memory."""
        rows, hypothesis, blocks = self.rows, self.hypothesis, self.start.named(self.leaves)
        size = hypothesis.row_cost(self.start, rows.columns).chunk_rows
        for start in range(0, rows.count, size):
            span = slice(start, start + size)
            x = ad.variable(as_dense(hypothesis.inputs(rows.X[span])))
            scores = hypothesis.graph(x, blocks, mode)
            if trend := hypothesis.trend:
                scores = scores + trend(rows.X[span])
            losses = self.loss.graph(ad.variable(self.y[span]), scores)
            yield ad.sum(losses * rows.normalised_weights[span, None])

    def top_eigenpairs(self, count: int) -> tuple[Array, Array]:
        """The largest eigenvalues in descending order, and their eigenvectors as columns."""
        if self.loss.ties_rows:
            raise ValueError(
                f"The loss surface is found row by row, and the {self.loss.name} loss compares "
                "rows. For a linear model's curvatures, see l2_shrinkage."
            )
        size = len(self.theta)
        if not 1 <= count <= size:
            raise ValueError(f"count must be from 1 to the {size:,} parameters, not {count!r}.")
        blocks = self.start.leaves(direction := np.zeros(size))
        gradients = [ad.gradients(loss, self.leaves) for loss in self.chunks()]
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
