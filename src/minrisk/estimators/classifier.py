"""The estimator for class labels."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from minrisk.arrays import Array
from minrisk.encoding import as_table
from minrisk.encoding.disguises import near_twins
from minrisk.encoding.weights import check_weights
from minrisk.errors import listing
from minrisk.estimators.base import Estimator, trains_by_descent
from minrisk.estimators.calibration.threshold import Cutoff, find_cutoff, resolve_threshold
from minrisk.estimators.notices import Reporter
from minrisk.estimators.pairing import mention_other_orders
from minrisk.estimators.streaming.predicting import by_partition
from minrisk.estimators.streaming.scoring import streamed_accuracy
from minrisk.estimators.streaming.source import is_lazy
from minrisk.estimators.targets import (
    check_class_count,
    class_of_each_row,
    match_labels,
    places_among,
    read_groups,
    read_labels,
    target_names,
    weigh_classes,
)
from minrisk.estimators.task import Task
from minrisk.losses import Logistic, Loss, Softmax, resolve_loss
from minrisk.piece import require_choice
from minrisk.warning import warn


def _gives_probabilities(classifier: "Classifier") -> bool:
    loss = getattr(classifier, "loss_", classifier.loss)
    if getattr(loss, "name", loss) not in (Logistic.name, Softmax.name):
        raise AttributeError("Only the logistic loss gives probabilities. See decision_function.")
    return True


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """Predicts a label of any type, by minimising `mean(loss) + regularizer`.

    The arguments and attributes are those of `Regressor`, with these differences.

    Parameters
    ----------
    loss
        "logistic", "softmax", "hinge", "squared_hinge", "exponential", "squared", or a function
        `(y, z)` written with `minrisk.autodiff`, whose targets are ±1.
    multiclass
        With three classes or more, "auto" takes the logistic loss as softmax and any other loss
        one-vs-all. "ova" takes them all one-vs-all.
    class_weight
        None, a dict from label to weight, or "balanced" for the same total weight in each class.
    threshold
        For two classes: the probability of `classes_[1]` above which that is predicted, or a
        `Threshold(...)` for a false-positive rate or for costs. None predicts the likelier class.

    Attributes
    ----------
    classes_
        The labels, in the order of the scores and probabilities.
    threshold_
        The threshold in use, or None: a probability or, for a loss that gives none, a score.

    Examples
    --------
    >>> model = Classifier().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> model.predict([[0.5], [6]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        hypothesis: Any = "linear",
        loss: Any = "logistic",
        regularizer: Any = "auto",
        solver: Any = "auto",
        *,
        encoder: Any = "auto",
        multiclass: str = "auto",
        class_weight: Any = None,
        threshold: Any = None,
        cv: Any = None,
        max_columns: int | None = None,
        refit: bool = False,
        warm_start: bool = False,
        tol: float = 1e-6,
        max_iter: int | None = None,
        memory: float | str | None = None,
        n_jobs: int | None = None,
        random_state: Any = None,
        verbose: bool | Reporter = False,
    ) -> None:
        self.hypothesis = hypothesis
        self.loss = loss
        self.regularizer = regularizer
        self.solver = solver
        self.encoder = encoder
        self.multiclass = multiclass
        self.class_weight = class_weight
        self.threshold = threshold
        self.cv = cv
        self.max_columns = max_columns
        self.refit = refit
        self.warm_start = warm_start
        self.tol = tol
        self.max_iter = max_iter
        self.memory = memory
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from a frame, array or sparse matrix. A weight of 2 equals a repeated row.

        Internal validation keeps the rows of each of the `groups` together. X may be a polars
        LazyFrame or a Dask collection, and the others may then name its columns.
        """
        if is_lazy(X):
            return self._fit_lazily(X, y, sample_weight=sample_weight, groups=groups)
        return self._learn(self._task(X, y, sample_weight, groups), target_names(y), sample_weight)

    @available_if(trains_by_descent)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Run one more epoch, on these rows.

        The first call fixes how columns are encoded, and the `classes`, by default those in `y`.
        """
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit sees too few rows to balance classes. Give a dict.")
        labels = getattr(self, "classes_", None)
        if classes is not None:
            given = read_labels(classes, len(classes))[0]
            if labels is not None and given.tolist() != labels.tolist():
                raise ValueError(f"classes must stay {listing(labels.tolist(), 10)}.")
            labels = given
        task = self._task(X, y, sample_weight, None, labels)
        return self._learn(task, target_names(y), sample_weight, one_epoch=True)

    @property
    def threshold_(self) -> float | None:
        """The probability, or without any the score, at which the positive class is chosen."""
        as_probability = hasattr(self, "predict_proba")
        return self.cutoff_.shown(as_probability=as_probability) if self.cutoff_ else None

    @by_partition
    def decision_function(self, X: Any) -> Array:
        """A score per class, or for two classes one score that is positive for `classes_[1]`."""
        return self._decisions(self._scores(X))

    @by_partition
    def predict(self, X: Any) -> Array:
        """The label with the largest score, unless there is a threshold."""
        positions = self._positions(self.decision_function(X))
        return np.asarray(self.classes_[positions])

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    @by_partition
    def predict_proba(self, X: Any) -> Array:
        """A probability per class. One-vs-all probabilities are scaled to sum to 1."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(_gives_probabilities)  # type: ignore[untyped-decorator]
    @by_partition
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`, finite for scores of any size."""
        return self._log_probabilities(self.decision_function(X))

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows that are predicted rightly."""
        if is_lazy(X):
            return streamed_accuracy(self, X, y, sample_weight=sample_weight)
        mention_other_orders(X=X, y=y, sample_weight=sample_weight)
        predicted = self._positions(self.decision_function(X))
        labels = read_labels(y, len(predicted))[0]
        is_of_another_type = isinstance(labels[0], str) != isinstance(self.classes_[0], str)
        if is_of_another_type and (match_labels(self.classes_, labels) < 0).all():
            raise ValueError(
                f"y has labels such as {labels.tolist()[0]!r}, but the classes are "
                f"{listing(self.classes_.tolist())}."
            )
        truth = class_of_each_row(self.classes_, y, len(predicted))
        return float(
            np.average(predicted == truth, weights=check_weights(sample_weight, len(truth)))
        )

    def _decisions(self, scores: Array) -> Array:
        if len(self.classes_) > 2:
            return scores
        return scores[:, 1] - scores[:, 0] if self.loss_.coupled else scores[:, 0]

    def _positions(self, scores: Array) -> Array:
        if self.cutoff_:
            return self.cutoff_.positions(scores)
        return np.asarray(scores.argmax(axis=1) if scores.ndim == 2 else 1 * (scores > 0))

    def _log_probabilities(self, scores: Array) -> Array:
        if scores.ndim == 1:
            return np.asarray(log_expit(np.column_stack([-scores, scores])))
        return np.asarray(log_softmax(scores if self.loss_.coupled else log_expit(scores), axis=1))

    def _learn(
        self,
        task: Task,
        names: list[str] | None,
        sample_weight: ArrayLike | None = None,
        *,
        one_epoch: bool = False,
    ) -> Self:
        assert task.labels is not None
        texts = [label for label in task.labels.tolist() if isinstance(label, str)]
        if twins := near_twins(names[0] if names else "y", texts):
            warn(twins)
        probabilities = task.loss.name in (Logistic.name, Softmax.name)
        threshold = resolve_threshold(self.threshold, task.labels, probabilities=probabilities)
        if threshold and threshold.value is None and task.is_streamed:
            raise ValueError(
                "A threshold for a rate or for costs needs all rows in memory. Give it as a number."
            )
        with self._all_or_nothing():
            repeatable = self._fit(task, one_epoch=one_epoch)
            self.classes_, self.target_names_ = task.labels, names
            self.cutoff_: Cutoff | None = None
            if threshold and threshold.value is None and not repeatable:
                raise ValueError(
                    "A threshold for a rate or for costs needs all rows in one fit. With "
                    "partial_fit or a warm start, give it as a number."
                )
            if threshold:
                weights = check_weights(sample_weight, len(task.y))
                self.cutoff_ = find_cutoff(threshold, self, task, weights)
        return self

    def _task(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        classes: Array | None = None,
    ) -> Task:
        mention_other_orders(X=X, y=y, sample_weight=sample_weight, groups=groups)
        table = as_table(X)
        labels, codes = read_labels(y, table.shape[0])
        if classes is not None:
            labels, codes = classes, places_among(classes, labels)[codes]
        check_class_count(len(labels), len(codes) if classes is None else None)
        weights = check_weights(sample_weight, len(codes))
        weights = weigh_classes(self.class_weight, labels, codes, weights)
        present = np.flatnonzero(np.bincount(codes, weights, len(labels)) + (classes is not None))
        if len(present) < 2:
            raise ValueError(
                "A classifier needs two classes or more, but the rows that carry weight have "
                f"only one class: {listing(labels[present].tolist())}."
            )
        loss = self._loss_for(len(present))
        scored = present[1:] if len(present) == 2 and not loss.coupled else present
        signs = 2.0 * (codes[:, None] == scored) - 1.0
        grouping = read_groups(groups, len(codes))
        return Task(X, table, signs, weights, loss, grouping, codes, labels=labels[present])

    def _loss_for(self, classes: int) -> Loss:
        require_choice(self, "multiclass", ("auto", "ova"))
        loss = resolve_loss(self.loss, "classification")
        if self.multiclass == "ova" and loss.coupled:
            raise ValueError(
                "Softmax is not one-vs-all. Use loss='logistic' with multiclass='ova'."
            )
        by_softmax = loss.name == Logistic.name and classes > 2 and self.multiclass == "auto"
        return Softmax() if by_softmax else loss
