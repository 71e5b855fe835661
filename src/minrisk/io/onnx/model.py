"""A model's hypothesis and its predictions, as the nodes of an ONNX graph."""

import json
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from minrisk.hypotheses import BasisExpansion
from minrisk.hypotheses.expansion import (
    CONTRAST_FLOOR,
    CONTRAST_LIMIT,
    CONTRAST_STEPS,
    PAIR_BASE,
    Contrasts,
    TargetStatistics,
)
from minrisk.hypotheses.trend import KernelTerm
from minrisk.io.onnx.encoding import columns_of, encoded, encoded_pixels
from minrisk.io.onnx.graph import Graph
from minrisk.io.onnx.operations import softplus, translate
from minrisk.losses import Loss
from minrisk.model import Fitted, Model, as_model
from minrisk.runtime.arrays import Array
from minrisk.tables.parsing.categories import label_of
from minrisk.targets import Classes, MultiLabel, OrderedClasses, SurvivalTarget, Target
from minrisk.targets.class_labels import sorting


def to_onnx(model: Fitted) -> Any:
    """A fitted model with its encoding of numbers, dates and categories, as an `onnx.ModelProto`.

    A model of a table has an input of shape (rows, 1) for each column that it uses: float64 with
    NaN for a missing number, or text with "" for a missing category. A date is a float64 too, in
    Unix time. A model of an array of numbers or images has one input of that shape, of float32 if
    it was fitted to that, and else of float64. The outputs are "prediction", and "probabilities"
    if the model has them. A survival model predicts its relative hazard, and its curves are not
    exported.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted one.

    Returns
    -------
    onnx.ModelProto

    Examples
    --------
    >>> from minrisk import Regressor
    >>> exported = to_onnx(Regressor().fit([[0], [1], [2]], [1, 3, 5]))
    >>> [value.name for value in (*exported.graph.input, *exported.graph.output)]
    ['X', 'prediction']
    """
    model = as_model(model)
    inputs = model.encoding.inputs
    # Pixels that came as named columns stay an input each, like any table's.
    pixels = model.encoding.pixels if inputs.names is None else None
    # Even a constant model needs an input, to tell the number of rows.
    spare = set(model.unused_columns() if not pixels and model.support.any() else ())
    columns = [] if pixels else columns_of(model.encoding, spare)
    extras = filter(None, map(model.roles.get, ("offset", "exposure")))
    graph = Graph([*(column.name for column in columns), *extras])
    scaled = not model.hypothesis.is_linear
    if pixels:
        matrix = encoded_pixels(graph, pixels, inputs, scaled=scaled)
    else:
        matrix = encoded(graph, columns, model.encoding.numbered, spare, inputs, scaled=scaled)
    if products := model.encoding.products:
        terms = graph("Mul", *(graph.columns(matrix, side) for side in products.factors))
        places = np.arange(products.width + len(model.encoding.numbered))
        own, numbered = (graph.columns(matrix, part) for part in np.split(places, [products.width]))
        matrix = graph("Concat", own, terms, *[numbered] * bool(model.encoding.numbered), axis=1)
    scores = _add_offsets(graph, _scores(graph, matrix, model), model)
    metadata = _add_outputs(model.target, graph, scores)
    if dates := [one.name for one in columns if one.kind == "date" and one.name not in spare]:
        metadata["dates_in_unix_seconds"] = json.dumps(dates)
    return graph.model(metadata)


def _add_offsets(graph: Graph, scores: str, model: Model) -> str:
    """An offset is a further input, and so is an exposure."""
    if model.target.has_offset:
        name = model.roles.get("offset")
        name, width = (name, 1) if name else (graph.unique("offset"), model.target.outputs)
        scores = graph("Add", scores, graph.input(name, np.float64, width))
    if model.target.has_exposure:
        name = model.roles.get("exposure") or graph.unique("exposure")
        scores = graph("Add", scores, graph("Log", graph.input(name, np.float64, 1)))
    return scores


def _scores(graph: Graph, matrix: str, model: Model) -> str:
    hypothesis, members = model.hypothesis, model.members
    inputs = _expand_inputs(graph, matrix, hypothesis.expansion) if hypothesis.expansion else matrix
    width, total = len(hypothesis.sources(len(model.encoding.features.sources))), ""
    for member in members:
        centred, biases = hypothesis.without_intercepts(member)
        function = partial(hypothesis.graph_at, centred if hypothesis.image_shape else member)
        own = translate(graph, function, inputs, width, hypothesis.training_dtype)
        own = graph("Add", own, np.asarray(biases, np.float64)) if hypothesis.image_shape else own
        total = graph("Add", total, own) if total else own
    scores = graph("Div", total, float(len(members))) if len(members) > 1 else total
    if (trend := hypothesis.trend) and len(trend.columns):
        clipped = _clipped(graph, matrix, trend.columns, trend.lows, trend.highs)
        scores = graph("Gemm", clipped, trend.slopes, scores)
    for term in trend.kernels if trend else ():
        scores = _add_kernel_term(graph, matrix, term, scores)
    return scores


def _add_kernel_term(graph: Graph, matrix: str, term: KernelTerm, scores: str) -> str:
    phases = inputs = _expand_inputs(graph, matrix, term.inputs)
    for factor in (term.axes, term.frequencies):
        phases = phases if factor is None else graph("MatMul", phases, factor.astype(np.float64))
    # Only recent versions of onnxruntime have a Cos for float64.
    waves = graph("Sin", graph("Concat", graph("Add", phases, np.pi / 2), phases, axis=1))
    return graph("Gemm", waves, term.weights, graph("Gemm", inputs, term.slopes, scores))


def _expand_inputs(graph: Graph, matrix: str, expansion: BasisExpansion) -> str:
    columns = matrix
    if expansion.contrasts:
        columns = graph("Concat", matrix, _contrasts(graph, matrix, expansion.contrasts), axis=1)
    clipped = _clipped(graph, columns, expansion.sources, expansion.lows, expansion.highs)
    ramps = graph("Mul", graph("Sub", clipped, expansion.origins), expansion.slopes)
    softness = (np.arange(len(expansion.sources)) < expansion.smooth) / expansion.limit**2
    squares = graph("Mul", graph("Mul", ramps, ramps), softness)
    inputs = graph("Div", ramps, graph("Sqrt", graph("Add", squares, 1.0)))
    if expansion.statistics is None:
        return inputs
    return graph("Concat", inputs, *_target_encodings(graph, matrix, expansion.statistics), axis=1)


def _contrasts(graph: Graph, matrix: str, contrasts: Contrasts) -> str:
    def term(columns: Array, zeros: Array, scales: Array) -> str:
        scaled = graph("Mul", graph("Sub", graph.columns(matrix, columns), zeros), scales)
        return graph("Min", graph("Max", scaled, -CONTRAST_LIMIT), CONTRAST_LIMIT)

    a, b = map(term, contrasts.columns, contrasts.zeros, contrasts.scales)
    sizes = graph("Add", graph("Add", graph("Abs", a), graph("Abs", b)), CONTRAST_FLOOR)
    steps = graph("Mul", graph("Div", graph("Sub", a, b), sizes), CONTRAST_STEPS)
    return graph("Div", graph("Round", steps), CONTRAST_STEPS)


def _target_encodings(graph: Graph, matrix: str, statistics: TargetStatistics) -> Iterator[str]:
    @cache
    def numbers(place: int) -> str:
        binning = statistics.binnings[place]
        if binning.edges is None:
            return graph.int64(graph.columns(matrix, binning.column))
        above = graph("Greater", graph.columns(matrix, [binning.column]), binning.edges)
        return graph("ReduceSum", graph.int64(above), np.array([1], np.int64), keepdims=0)

    for lookup in statistics.lookups:
        keys, *second = map(numbers, lookup.places)
        if second:
            keys = graph("Add", graph("Mul", keys, np.int64(PAIR_BASE)), *second)
        yield graph("Gather", lookup.values, graph.position(keys, lookup.keys))


def _clipped(graph: Graph, matrix: str, columns: Any, lows: Any, highs: Any) -> str:
    return graph("Min", graph("Max", graph.columns(matrix, columns), lows), highs)


def _add_outputs(target: Target, graph: Graph, scores: str) -> dict[str, str]:
    """Returns the metadata."""
    if isinstance(target, Classes):
        return _add_classes(target, graph, scores)
    if isinstance(target, MultiLabel):
        return _add_labels(target, graph, scores)
    if levels := target.loss.levels:
        ascending = graph("TopK", scores, np.array([len(levels)], np.int64), axis=1, largest=0)
        graph.output("prediction", ascending, np.float64, [len(levels)])
        return {"quantiles": json.dumps(levels)}
    if type(target.loss).predict is not Loss.predict:
        raise ValueError(
            f"Cannot export the loss {type(target.loss).__name__}: it has its own predict. State "
            "its link_name instead."
        )
    predictions = translate(graph, target.loss.link.inverse, scores, target.outputs)
    shaped = graph.columns(predictions, 0) if target.is_flat else predictions
    graph.output("prediction", shaped, np.float64, [] if target.is_flat else [target.outputs])
    return {"prediction": "relative hazard"} if isinstance(target, SurvivalTarget) else {}


def _add_labels(target: MultiLabel, graph: Graph, scores: str) -> dict[str, str]:
    present = graph("Where", graph("Greater", scores, 0.0), np.int64(1), np.int64(0))
    graph.output("prediction", present, np.int64, [target.count])
    if target.loss.gives_probabilities:
        probabilities = graph("Exp", _log_sigmoid(graph, scores))
        graph.output("probabilities", probabilities, np.float64, [target.count])
    return {"labels": json.dumps(target.output_labels()[1])}


def _add_classes(target: Classes, graph: Graph, scores: str) -> dict[str, str]:
    labels, loss = target.labels.tolist(), target.loss
    if {type(label) for label in labels} not in ({str}, {int}, {float}, {bool}):
        kinds = " and ".join(sorted({type(label).__name__ for label in labels}))
        raise ValueError(
            f"Cannot export classes of type {kinds}: they must be all text or all numbers."
        )
    if isinstance(target, OrderedClasses):
        scores = _ordinal_log_probabilities(graph, scores, target.loss.cuts)
    elif target.outputs == 1:
        scores = graph("Concat", graph("Neg", scores), scores, axis=1)
    classes = np.array(labels, dtype=object if isinstance(labels[0], str) else None)
    best, places = _best_class(graph, scores, target), sorting(target.labels)
    graph.output("prediction", graph("Gather", classes, best), classes.dtype, [])
    if loss.gives_probabilities:
        logs = scores if loss.coupled or loss.is_ordinal else _log_sigmoid(graph, scores)
        logs = graph("Gather", logs, places, axis=1)
        graph.output("probabilities", graph("Softmax", logs, axis=1), np.float64, [len(labels)])
    return {"classes": json.dumps([label_of(labels[place]) for place in places])}


def _ordinal_log_probabilities(graph: Graph, scores: str, cuts: Array) -> str:
    """Each class's log-probability: not above its upper cut point, nor below its lower one."""
    below = _log_sigmoid(graph, graph("Sub", cuts, scores))
    above = _log_sigmoid(graph, graph("Sub", scores, cuts))
    below = graph("Pad", below, np.array([0, 0, 0, 1], np.int64))
    above = graph("Pad", above, np.array([0, 1, 0, 0], np.int64))
    return graph("Add", graph("Add", below, above), np.pad(np.log(-np.expm1(-np.diff(cuts))), 1))


def _best_class(graph: Graph, scores: str, target: Classes) -> str:
    if (cutoff := target.cutoff) is None:
        return graph("ArgMax", scores, axis=1, keepdims=0)
    own, other = cutoff.positive, 1 - cutoff.positive
    margin = graph.columns(scores, own)
    if target.loss.coupled:
        margin = graph("Sub", margin, graph.columns(scores, other))
    return graph("Where", graph("Greater", margin, cutoff.score), np.int64(own), np.int64(other))


def _log_sigmoid(graph: Graph, scores: str) -> str:
    return graph("Neg", softplus(graph, graph("Neg", scores)))
