"""Predictive margins: the mean prediction with an input column set to other values in all rows.

See Graubard and Korn (1999), "Predictive margins with survey data". A marginal effect is a
difference of margins. The gradient of either by the weights is `Xᵀ g`, where `g` has each row's
derivatives by its scores. The rows are taken as fixed, so only the weights are uncertain.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy import sparse

from minrisk.analysis.inference.responses import Responses
from minrisk.analysis.inference.wald import Estimates, Inference
from minrisk.runtime.arrays import Array, Matrix, as_dense
from minrisk.runtime.warning import silenced
from minrisk.tables.dataset import Partition

# Several gradients are found by one product, of up to about this many entries.
BATCH_ENTRIES = 2**23


@dataclass(frozen=True)
class Contrast:
    """A sum of margins, each times its one of the `factors`.

    Each of the `settings` has values for the encoded `columns`, in a row for each row or in one for
    all. The mean is over the marked `rows`, or over all.
    """

    columns: Array
    settings: Sequence[Array]
    factors: Sequence[float]
    rows: Array | None = None


@dataclass(frozen=True)
class _Partial:
    """A contrast's `value` for one response, and its gradient, but for `Xᵀ slopes`."""

    value: float
    slopes: Array
    columns: Array
    own_gradient: Array
    change: Array


class Margins:
    """Over the rows of `part`, as the model of the `inference` takes them."""

    def __init__(self, inference: Inference, part: Partition) -> None:
        self.inference, self.model, self.part = inference, inference.model, part
        with silenced():
            self.X = X = self.model.encode(part.X)
        self._by_column = X.tocsc() if sparse.issparse(X) else X
        self.theta, intercept = inference.theta[: X.shape[1]], inference.theta[X.shape[1]]
        if self.model.loss.is_ordinal and self.model.estimates_its_loss:
            intercept = intercept + self.model.loss.get_params()["cut_points"][0]
        self.scores = self.model.target.shifted(X @ self.theta + intercept, part.offset)

    def observed(self, columns: Array) -> Array:
        return as_dense(self._by_column[:, columns], np.float64)

    def estimates(self, contrasts: Iterable[Contrast], responses: Sequence[int]) -> Estimates:
        """For each contrast, those of each response in turn."""
        target, loss, inference = self.model.target, self.model.loss, self.inference
        partials = (one for contrast in contrasts for one in self._partials(contrast, responses))
        size, values, gradients, changes = max(BATCH_ENTRIES // self.scores.size, 1), [], [], []
        while batch := list(islice(partials, size)):
            values += [one.value for one in batch]
            gradients.append(sparse.csr_array(self._gradients(batch)))
            changes += [one.change for one in batch]
        if target.is_single_label and loss.gives_probabilities:
            inference = inference.across_outputs()
        stacked = sparse.vstack(gradients, "csr"), sparse.vstack(changes, "csr")
        is_linear = loss.link_name == "identity" and not loss.gives_probabilities
        return inference.of_functions(np.array(values), *stacked, linear=is_linear)

    def _partials(self, contrast: Contrast, responses: Sequence[int]) -> Iterator[_Partial]:
        weights = self.part.weights * (1.0 if contrast.rows is None else contrast.rows)
        shares = weights / weights.sum()
        weights = shares if self.part.exposure is None else shares * self.part.exposure
        columns, settings = self._with_products(contrast)
        observed, own, outputs = (
            self._by_column[:, columns],
            self.theta[columns],
            self.theta.shape[1],
        )
        rest = self.scores - observed @ own
        found = [
            (factor, setting, Responses(self.model, rest + setting @ own))
            for factor, setting in zip(contrast.factors, settings, strict=True)
        ]
        means = [_transposed_product(one, shares[:, None])[:, 0] for one in (*settings, observed)]
        factors = np.append(contrast.factors, -sum(contrast.factors))
        change = factors @ means
        change[np.abs(change) <= 1e-13 * (np.abs(factors) @ np.abs(means))] = 0.0
        change = sparse.csr_array(
            (change, columns, [0, len(columns)]), (1, len(self.inference.theta))
        )
        for response in responses:
            value, slopes, gradient = 0.0, np.zeros(1), np.zeros((len(columns), outputs))
            for factor, setting, one in found:
                own_slopes = one.slopes(response) * (factor * weights[:, None])
                value += factor * float(weights @ one.values[:, response])
                slopes = slopes + own_slopes
                gradient += _transposed_product(setting, own_slopes[:, :outputs])
            yield _Partial(value, slopes, columns, gradient, change)

    def _with_products(self, contrast: Contrast) -> tuple[Array, Sequence[Matrix]]:
        """The terms of interactions change with their factors."""
        products, columns = self.model.encoding.products, contrast.columns
        if not products or not (is_changed := np.isin(products.factors, columns)).any():
            return columns, contrast.settings
        terms, is_first = np.flatnonzero(is_changed.any(axis=0)), is_changed[0]
        first, second = products.factors
        own = np.searchsorted(columns, np.where(is_first, first, second)[terms])
        partners = self._by_column[:, np.where(is_first, second, first)[terms]]
        settings = [
            np.broadcast_to(one, (len(self.scores), len(columns))) for one in contrast.settings
        ]
        if sparse.issparse(partners):
            matrices = map(sparse.csc_array, settings)
            settings = [sparse.hstack([one, one[:, own] * partners], "csc") for one in matrices]
        else:
            settings = [np.hstack([one, one[:, own] * partners]) for one in settings]
        return np.append(columns, products.width + terms), settings

    def _gradients(self, batch: list[_Partial]) -> Array:
        """A row for each, with theta's entries."""
        (width, outputs), shape = self.theta.shape, self.inference.theta.shape
        gradients = np.zeros((len(batch), *shape))
        # Under the identity link, the slopes of a difference cancel.
        if varying := [k for k, one in enumerate(batch) if one.slopes.any()]:
            product = self.X.T @ np.hstack([batch[k].slopes[:, :outputs] for k in varying])
            gradients[varying, :width] = product.reshape(width, -1, outputs).swapaxes(0, 1)
        for gradient, one in zip(gradients, batch, strict=True):
            gradient[one.columns] = one.own_gradient
            gradient[width:] = one.slopes.sum(axis=0).reshape(-1, outputs)
        gradients[:, width] *= bool(self.model.hypothesis.intercept)
        return gradients.reshape(len(batch), -1)


def _transposed_product(setting: Matrix, slopes: Array) -> Array:
    is_shared = setting.shape[0] == 1
    return np.asarray(setting.T @ (slopes.sum(axis=0, keepdims=True) if is_shared else slopes))
