"""The numpydoc entries that the estimators share."""

import inspect
import re
from collections.abc import Callable
from typing import Any, Self, TypeVar

from minrisk.runtime.docstrings import shared_docs

Documented = TypeVar("Documented", bound=Callable[..., Any])

PARAMETERS = """
hypothesis : "linear", "mlp", "cnn", "kernel" or Hypothesis, default="linear"
    "mlp" is an ensemble of networks that is tuned for tables, and "cnn" a convolutional network
    that is tuned for images. `MLP(...)` or `Network(...)` is one plain network.
    "kernel" is a tuned kernel machine, and `Kernel(...)` one as it is stated.
regularizer : "auto", None, a regularizer or a list of them, default="auto"
    `L2`, `L1`, `ElasticNet`, `GroupLasso`, `Bounds`, `Monotone`, `Dropout`, `MaxNorm`,
    `LabelSmoothing`, `InputNoise`, `ImageShift`, `ImageFlip` or `Augment`. For a linear model,
    "auto" is `L2` with its strength chosen by validation.
solver : "auto", "normal", GD, SGD, Adam or UpdateRule, default="auto"
    "auto" solves a linear model exactly, with a proof, and trains a network by Adam. "normal"
    is the closed form of least squares.
encoder : "auto", TableEncoder or None, default="auto"
    "auto" standardises numbers, and encodes categories, dates and missing values. None uses X
    as it is.
cv : int, splitter or list of splits, optional
    The splits that tune a strength and stop a descent, such as 5 or `TimeSeriesSplit()`. By
    default, folds are picked by the number of rows.
effort : float, default=1
    The work that "mlp" or "cnn" may spend, as a multiple of the default. More buys more
    networks, and larger ones. It is counted and not timed, so results repeat.
max_columns : int, optional
    A linear model uses at most this many input columns. Each term of a text counts as one.
refit : bool, default=False
    Fit the columns that a sparse regularizer keeps again, without it.
warm_start : bool, default=False
    Start from the weights of the last fit, if they have the right shape, and from its
    optimiser's state.
tol : float, default=1e-6
    An exact solver stops once it proves a gap of at most this share of the constant model's
    objective.
max_iter : int, optional
    The most iterations of an exact solver, or epochs of an automatic descent. `GD`, `SGD` and
    `Adam` state their own length.
memory : str or int, optional
    A polars LazyFrame that would need more bytes, by default "4GB", is streamed.
n_jobs : int, optional
    The number of threads, which never changes the result. None is all cores or OpenMP's limit.
random_state : int, RandomState or Generator, optional
    Fixes a network's first weights and the order of batches, and varies the folds.
verbose : bool or callable, default=False
    True shows a progress bar. A function is called with (done, planned or None, objective).
X : frame, array or sparse matrix of shape (n_rows, n_columns)
    Columns are matched by name, where they have names. Except in `partial_fit` and `calibrate`,
    it may be a polars LazyFrame or a Dask collection, which is taken in partitions.
sample_weight : array-like of shape (n_rows,) or str, optional
    Whole numbers are counts of rows, and others are sampling weights. A string, here and below,
    names a column of X. The model remembers the names that it was fitted with.
groups : array-like of shape (n_rows,) or str, optional
    Rows that are not independent. Internal validation keeps each group together.
offset : array-like of shape (n_rows,) or (n_rows, n_outputs), or str, optional
    Is added to the scores. By default, a fitted model reads it from the column that it remembers.
time : array-like of shape (n_rows,), str or False, optional
    Internal validation holds out later rows. By default it does so if the errors persist along a
    date in X, and with False it never does.
"""
ATTRIBUTES = """
coefs_, intercepts_ : list of ndarray
    A network's weights, of shape (n_inputs, n_units), and biases, for each layer.
members_ : list of estimators
    With `hypothesis="mlp"`, each network of the ensemble.
result_ : Result
    The objective, gap, status, solver and history.
hypothesis_, loss_, regularizer_, encoder_ : objects
    The pieces that were used. The regularizer has its strength, radius and prior filled in.
validation_ : Validation or None
    If a strength was tuned: the `strengths` that were tried, their held-out `losses` with
    `standard_errors`, the `best` strength, and the `chosen` one.
support_ : ndarray of shape (n_columns,)
    For each input column, whether the model uses it.
progress_ : Progress or None
    After a descent, the optimiser's state. Set it to None for a smaller model.
model_ : Model
    The fitted model itself, which all of these are read from.
"""


def documenter(own_parameters: str) -> Callable[[Documented], Documented]:
    """A decorator that fills in `{attributes}`, and `{parameters}` to match the signature."""
    entries = dict(re.findall(r"(?m)^(\w+)( : .*(?:\n .*)+)", PARAMETERS + own_parameters))

    def document(function: Documented) -> Documented:
        signature = inspect.signature(function)
        lines = [name + entries[name] for name in signature.parameters if name != "self"]
        returns = ["", "Returns", "-------", "self"] if signature.return_annotation is Self else []
        section = "\n".join(["Parameters", "----------", *lines, *returns])
        return shared_docs(parameters=section, attributes=ATTRIBUTES)(function)

    return document
