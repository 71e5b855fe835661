"""A model's hypothesis and its predictions, as ONNX nodes."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from minrisk.encoding.values import label_of
from minrisk.estimators import Classifier, Regressor
from minrisk.hypotheses import MLP, Expansion, Linear, Parameters, TableNetwork
from minrisk.io.export.encoding import columns_of, encoded
from minrisk.io.export.graph import Graph
from minrisk.losses import Loss, Poisson

ACTIVATIONS: dict[str, Callable[[Graph, str], str]] = {
    "relu": lambda graph, x: graph("Relu", x),
    "silu": lambda graph, x: graph("Div", x, graph("Add", graph("Exp", graph("Neg", x)), 1.0)),
    "tanh": lambda graph, x: graph("Tanh", x),
    "sigmoid": lambda graph, x: graph("Sigmoid", x),
    "identity": lambda graph, x: x,
}


def to_onnx(model: Regressor | Classifier) -> Any:
    """A fitted model with its encoding of numbers and categories, as an `onnx.ModelProto`.

    A model of a table has an input of shape (rows, 1) for each column that it uses: float64 with
    NaN for a missing number, or text with "" for a missing category. A model of an array of numbers
    has one float32 matrix. The outputs are "prediction", and "probabilities" if the model has them.

    >>> exported = to_onnx(Regressor().fit([[0], [1], [2]], [1, 3, 5]))
    >>> [value.name for value in (*exported.graph.input, *exported.graph.output)]
    ['X', 'prediction']
    """
    if type(model) not in (Regressor, Classifier):
        raise TypeError(
            f"Cannot export a {type(model).__name__}, only a Regressor or a Classifier."
        )
    check_is_fitted(model)
    hypothesis = model.hypothesis_
    if type(hypothesis) not in (Linear, MLP, TableNetwork):
        raise ValueError(
            f"Cannot export the hypothesis {type(hypothesis).__name__}: it is your own."
        )
    columns, named = columns_of(model), hasattr(model, "feature_names_in_")
    graph = Graph([column.name for column in columns])
    matrix = encoded(graph, columns, named=named, scaled=not isinstance(hypothesis, Linear))
    members = model._parameters()
    scores = _scores(graph, matrix, hypothesis, members)
    if isinstance(model, Classifier):
        _add_classes(graph, scores, model)
        return graph.model({"classes": json.dumps(list(map(label_of, model.classes_.tolist())))})
    _add_quantities(graph, scores, model, len(members[0].biases[-1]))
    return graph.model({})


def _scores(graph: Graph, matrix: str, hypothesis: Any, members: list[Parameters]) -> str:
    inputs = _expanded(graph, matrix, hypothesis.expansion) if hypothesis.expansion else matrix
    total = ""
    for member in members:
        x = inputs
        for depth, (weights, bias) in enumerate(zip(member.weights, member.biases, strict=True)):
            x = ACTIVATIONS[hypothesis.activation](graph, x) if depth else x
            x = graph("Gemm", x, weights, bias)
        total = graph("Add", total, x) if total else x
    scores = graph("Div", total, float(len(members))) if len(members) > 1 else total
    if trend := getattr(hypothesis, "trend", None):
        held = _clipped(graph, graph.columns(matrix, trend.columns), trend.lows, trend.highs)
        scores = graph("Gemm", held, trend.slopes, scores)
    return scores


def _expanded(graph: Graph, matrix: str, expansion: Expansion) -> str:
    held = _clipped(
        graph, graph.columns(matrix, expansion.sources), expansion.lows, expansion.highs
    )
    ramps = graph("Mul", graph("Sub", held, expansion.origins), expansion.slopes)
    bends = (np.arange(len(expansion.sources)) < expansion.smooth) / expansion.limit**2
    squares = graph("Mul", graph("Mul", ramps, ramps), bends)
    return graph("Div", ramps, graph("Sqrt", graph("Add", squares, 1.0)))


def _clipped(graph: Graph, values: str, lows: Any, highs: Any) -> str:
    return graph("Min", graph("Max", values, lows), highs)


def _add_quantities(graph: Graph, scores: str, model: Regressor, targets: int) -> None:
    link = type(model.loss_).predict
    if link not in (Loss.predict, Poisson.predict):
        raise ValueError(
            f"Cannot export the loss {type(model.loss_).__name__}: it has its own predict."
        )
    predictions = graph("Exp", scores) if link is Poisson.predict else scores
    if model.target_ndim_ == 1:
        graph.output("prediction", graph.columns(predictions, 0), np.float64, [])
    else:
        graph.output("prediction", predictions, np.float64, [targets])


def _best_class(graph: Graph, scores: str, model: Classifier) -> str:
    if (cutoff := model.cutoff_) is None:
        return graph("ArgMax", scores, axis=1, keepdims=0)
    own, other = cutoff.positive, 1 - cutoff.positive
    lead = graph.columns(scores, own)
    if model.loss_.coupled:
        lead = graph("Sub", lead, graph.columns(scores, other))
    return graph("Where", graph("Greater", lead, cutoff.score), np.int64(own), np.int64(other))


def _add_classes(graph: Graph, scores: str, model: Classifier) -> None:
    labels = model.classes_.tolist()
    if {type(label) for label in labels} not in ({str}, {int}, {float}, {bool}):
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(
            f"Cannot export classes of type {kinds}: they must be all text or all numbers."
        )
    if len(labels) == 2 and not model.loss_.coupled:
        scores = graph("Concat", graph("Neg", scores), scores, axis=1)
    classes = np.array(labels, dtype=object if isinstance(labels[0], str) else None)
    best = _best_class(graph, scores, model)
    graph.output("prediction", graph("Gather", classes, best), classes.dtype, [])
    if hasattr(model, "predict_proba"):
        if not model.loss_.coupled:
            # The logarithm of the sigmoid, in a form that is finite for any score.
            rest = graph("Log", graph("Add", graph("Exp", graph("Neg", graph("Abs", scores))), 1.0))
            scores = graph("Sub", graph("Min", scores, 0.0), rest)
        graph.output("probabilities", graph("Softmax", scores, axis=1), np.float64, [len(labels)])
