"""What a model predicts from its scores, such as means or probabilities, and its derivatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from minrisk import autodiff as ad
from minrisk.analysis.inference.assumptions import NotApplicableError
from minrisk.model import Model
from minrisk.runtime.arrays import Array


@dataclass(frozen=True)
class Responses:
    """For rows with these `scores`, which include any offset."""

    model: Model
    scores: Array

    @cached_property
    def values(self) -> Array:
        """A column for each of the target's responses."""
        return self.model.target.responses(self.scores)[0]

    def slopes(self, response: int) -> Array:
        """One's derivatives by each score, and then by any fitted gaps between cut points."""
        target, loss, scores = self.model.target, self.model.loss, self.scores
        if loss.is_ordinal:
            return self._ordinal_slopes(response)
        own, outputs = self.values[:, [response]], np.arange(target.outputs)
        is_own = outputs == response if len(outputs) > 1 else np.ones(1)
        if not target.has_labels:
            return np.asarray(self._link_slopes * is_own)
        if target.is_single_label and len(outputs) == 1:
            is_own = is_own * (2 * response - 1)
        if not loss.gives_probabilities:
            return np.broadcast_to(1.0 * is_own, scores.shape)
        if not target.is_single_label or len(outputs) == 1:
            return np.asarray(expit(scores) * expit(-scores) * is_own)
        # One-vs-all probabilities are the softmax of the logarithms of each class's own.
        return np.asarray(own * (is_own - self.values) * (1.0 if loss.coupled else expit(-scores)))

    @cached_property
    def _link_slopes(self) -> Array:
        loss, means = self.model.loss, self.values
        if not loss.is_built_in:
            by_link = loss.link.inverse(ad.variable(self.scores)).value
            if not np.allclose(means, by_link, rtol=1e-9, atol=0):
                raise NotApplicableError("the loss predicts otherwise than its link_name says.")
        if loss.link_name == "identity":
            return np.ones_like(means)
        return means if loss.link_name == "log" else np.asarray(means * expit(-self.scores))

    def _ordinal_slopes(self, response: int) -> Array:
        """A class has `σ(z − lower) − σ(z − upper)`, and a gap moves all cut points above it."""
        cuts = np.r_[-np.inf, self.model.loss.get_params()["cut_points"], np.inf]
        ends = self.scores - cuts[response : response + 2]
        densities = expit(ends) * expit(-ends) * [1, -1]
        gaps = np.arange(len(cuts) - 3 if self.model.estimates_its_loss else 0)
        by_gaps = -1.0 * (np.c_[[response - 1, response]] > gaps)
        return np.hstack([densities.sum(axis=1, keepdims=True), densities @ by_gaps])
