"""Builds a fit's problem: encodes the table, and adds the pieces that its specification names."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from minrisk.fitting import pieces
from minrisk.fitting.default_network.build import DefaultNetwork, can_blend
from minrisk.fitting.default_network.cnn import default_cnn
from minrisk.fitting.default_network.columns import target_encoded_columns
from minrisk.fitting.default_network.preprocessing import centre_robustly
from minrisk.fitting.kernel.build import kernel_features
from minrisk.fitting.setup import Setup
from minrisk.fitting.task import Task
from minrisk.hypotheses import Hypothesis, Linear
from minrisk.hypotheses.checks import check_graph
from minrisk.model import Model, Spec
from minrisk.problem import Problem
from minrisk.regularizers import Norm, Penalty, Regularization, Regularizer
from minrisk.runtime.arrays import Matrix
from minrisk.runtime.errors import InputWarning, listing, option
from minrisk.runtime.threads import ThreadPool
from minrisk.runtime.warning import silenced, warn
from minrisk.tables.dataset import Partition
from minrisk.tables.dataset.budget import cells_per_part
from minrisk.tables.encoding import EncoderOptions, Encoding, Features, Table
from minrisk.tables.encoding.categorical import PooledWarning
from minrisk.tables.frames.images import LAYOUTS
from minrisk.tables.frames.matching import Inputs, find_columns


def build_setup(spec: Spec, task: Task, pool: ThreadPool, earlier: Model | None = None) -> Setup:
    """What an `earlier` model has learnt about the columns is kept."""
    hypothesis, loss = pieces.resolve_hypothesis(spec), task.target.loss
    if loss.is_ordinal and loss.has_free_parameters and hypothesis.is_linear:
        hypothesis = Linear()  # Its intercept stands for the first cut point, which no model lacks.
    if loss.ties_rows and hypothesis.is_linear:
        hypothesis = Linear()  # The baseline takes up any intercept.
    regularizers = pieces.resolve_regularizers(spec, hypothesis, task)
    exact = pieces.may_be_exact(spec, hypothesis, task)
    if task.data.is_streamed and exact and loss.piecewise_linear:
        raise ValueError(
            f"The exact solver for the {loss.name} loss needs all rows in memory. Allow "
            "more memory, or stream with SGD or Adam, or with huber or squared_hinge."
        )
    if earlier:
        encoding, sample = earlier.encoding, None
    else:
        encoding, sample = _learn_encoding(spec, task, hypothesis, regularizers, pool)
    if shape := encoding.inputs.image_shape:
        hypothesis = hypothesis if spec.has_default_network else hypothesis.for_images(shape)
    elif spec.names("hypothesis", "cnn"):
        raise ValueError(
            f"'cnn' takes images, as a folder or as an array of the shape {LAYOUTS}, and these "
            "rows are a table. Use 'mlp' for a table, or reshape rows that are flattened images."
        )
    for piece in regularizers:
        encoding = encoding.with_monotone_splines(piece.monotone_columns)
        encoding = encoding.with_plain_products() if piece.needs_linear_model else encoding

    # Least squares does not depend on units, and standardising would round its data.
    is_plain = not (regularizers or pieces.is_regularized(spec) or earlier)
    unscaled = exact and loss.quadratic and is_plain and hypothesis.is_linear
    # Descent, which some regularizers need, takes no codes.
    coded = exact and not task.data.is_streamed and all(p.acts_on_weights for p in regularizers)
    # Descent standardises images a batch at a time, but "mlp" studies all pixels first.
    lazy = not (task.data.is_streamed or spec.names("hypothesis", "mlp"))
    layout = {"scaled": not unscaled, "coded": coded, "lazy": lazy}
    layout = {"scaled": True} if hypothesis.is_kernel else layout
    dtype, is_resumed = hypothesis.training_dtype, earlier is not None

    def encode(table: Table) -> Matrix:
        # Of the rows that taught the encoding, only those with no weight can hold unknown values.
        with nullcontext() if is_resumed else silenced(InputWarning):
            return encoding.matrix(table, dtype=dtype, compact=True, **layout)

    rows = task.rows(encode, pool)
    loss, estimate = task.loss_for(rows)
    units = encoding.features.scales if unscaled else None
    columns = encoding.features.unscaled() if unscaled else encoding.features

    nystroem = None
    if hypothesis.is_kernel:
        has_terms = bool(encoding.with_terms)
        nystroem = kernel_features(spec, task, hypothesis, rows, loss, earlier, has_terms=has_terms)
        rows, columns = nystroem.rows(rows, cells_per_part(spec.memory)), nystroem.features
        hypothesis = pieces.as_solved(hypothesis)

    solver, members, trials = None, 1, list[Regularizer]()
    if spec.has_default_network:
        build = DefaultNetwork.of if spec.names("hypothesis", "mlp") else default_cnn
        default = build(spec, task, rows, encoding, regularizers, earlier)
        hypothesis, regularizers = default.network, default.regularizers
        solver, members, trials = default.solver, default.members, [*default.trial_augmentations]
    elif spec.effort != 1 and not earlier:
        given = option("effort", spec.effort)
        warn(f"Only the default networks, 'mlp' and 'cnn', take an effort, so {given} is ignored.")
    inputs = columns.subset(hypothesis.sources(rows.columns)) if hypothesis.expansion else columns
    check_graph(hypothesis, len(inputs.sources), rows.outputs)
    no_penalty = Penalty.none(_first_layer_rows(hypothesis, len(inputs.sources)))
    problem = Problem(hypothesis, loss, no_penalty, rows, units, estimate=estimate)
    setup = Setup(spec, task, problem, regularizers, encoding, inputs, solver, members, sample)
    problem = _add_regularizers(setup, columns)
    return replace(setup, problem=problem, trial_augmentations=trials, nystroem=nystroem)


def _first_layer_rows(hypothesis: Hypothesis, inputs: int) -> int:
    return inputs if hypothesis.has_column_weights else len(hypothesis.weight_groups(inputs))


def with_hypothesis(setup: Setup, hypothesis: Hypothesis) -> Setup:
    """For one that a solver chose, with the columns that its statistics are looked up by."""
    encoding, problem = setup.encoding, replace(setup.problem, hypothesis=hypothesis)
    if hypothesis.expansion and hypothesis.expansion.statistics:
        numbered = target_encoded_columns(encoding, problem.regularization.directions)
        encoding = replace(encoding, numbered=numbered)
    columns = len(encoding.features.sources) if hypothesis.is_kernel else problem.rows.columns
    features = encoding.features.subset(hypothesis.sources(columns))
    return replace(setup, problem=problem, encoding=encoding, features=features)


def _learn_encoding(
    spec: Spec,
    task: Task,
    hypothesis: Hypothesis,
    regularizers: list[Regularizer],
    pool: ThreadPool,
) -> tuple[Encoding, Partition | None]:
    images = any(piece.needs_shared_scale for piece in regularizers)
    regularized = pieces.is_regularized(spec)
    options = pieces.resolve_encoder(spec, hypothesis, regularized=regularized, images=images)
    schema = task.summary.schema
    if shape := schema.image_shape or hypothesis.image_shape:
        if task.data.whole and math.prod(shape) == schema.shape[1]:
            known = task.part.table, task.coded.weights, shape
            encoding = (options or EncoderOptions(scale=False)).learn_pixels(*known)
            return replace(encoding, options=options), None
        options = options and _with_shared_scale(options, schema)
    if options is None:
        return Encoding(Inputs.of(task.summary.schema)), None
    if options.yearly is None and options.calendar and spec.names("regularizer", "auto"):
        options = replace(options, yearly=True)
    # A blend tells pooled levels apart by their statistics.
    with silenced(PooledWarning) if can_blend(spec, task) else nullcontext():
        encoding, sample = task.learn_encoding(options, pool)
    if spec.names("hypothesis", "mlp") and (rows := sample or task.data.whole):
        encoding = centre_robustly(encoding, rows.table)
    return encoding, sample


def _with_shared_scale(options: EncoderOptions, schema: Table) -> EncoderOptions:
    """For pixels that are streamed, or that stand beside columns to drop."""
    labels = Inputs.of(schema).labels
    kept = np.delete(np.array(labels), find_columns(options.drop, labels)).tolist()
    return replace(options, real=kept, scale="shared" if options.scale else False)


def _add_regularizers(setup: Setup, columns: Features) -> Problem:
    """All but the leading norm. Norms act on the first layer's inputs, and others on `columns`."""
    spec, problem, regularization = setup.spec, setup.problem, Regularization()
    on_weights = any(piece.acts_on_weights for piece in setup.regularizers)
    if (on_weights or spec.max_columns or spec.refit) and not problem.has_weights:
        raise ValueError(
            f"{type(problem.hypothesis).__name__} has no weights to regularize or to select. "
            "Give those parameters as Parameters(weights=[...])."
        )
    is_monotone = any(piece.monotone_columns for piece in setup.regularizers)
    if is_monotone and not problem.hypothesis.can_be_monotone:
        raise ValueError(
            "Monotone needs a linear model, 'mlp', or a network of Dense layers with a built-in "
            "activation that never falls: any but silu."
        )
    leading = setup.regularizer
    for piece in setup.regularizers:
        if piece is not leading:
            own = setup if isinstance(piece, Norm) else replace(setup, features=columns)
            context = own.context if piece.acts_on_weights else own.input_context
            regularization = piece.add_to(regularization, context)
    if regularization.dropout and problem.hypothesis.ignores_dropout(len(setup.features.sources)):
        raise ValueError(
            "The Dropout regularizer acts after each activation, and this network has no "
            "activation. Put layers.Dropout(rate) among its layers, or have a layer of your own "
            "call scope.activate."
        )
    _require_feasible_bounds(setup, regularization)
    shape = leading.shape(setup.context) if leading else None
    return problem.with_regularization(regularization, shape)


def _require_feasible_bounds(setup: Setup, regularization: Regularization) -> None:
    limits: list[Any] = [penalty.limits() for penalty in regularization.penalties]
    if regularization.directions and any(np.isfinite(one).any() for one in limits):
        raise ValueError("A network takes Monotone or Bounds, but not both.")
    lower, upper = -np.inf, np.inf
    for low, high in limits:
        lower, upper = np.maximum(lower, low), np.minimum(upper, high)
    if len(limits) > 1 and np.any(lower > upper):
        if not setup.is_linear:
            raise ValueError("The regularizers' bounds contradict each other.")
        sources = np.unique(setup.features.sources[np.ravel(lower > upper)])
        names = listing(setup.encoding.source_labels[j] for j in sources)
        raise ValueError(f"The regularizers' bounds contradict each other for {names}.")
