"""Blending: a weighted mean of a search's trials, and then of those with other kinds of model.

Ensemble selection weighs the trials. Each then gets members in proportion to its weight, so the
ensemble is a plain mean.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from minrisk.fitting.default_network.ensemble_selection import ensemble_selection
from minrisk.fitting.default_network.marginal_levels import out_of_fold_scores
from minrisk.fitting.default_network.search import Member, Pipeline, Search
from minrisk.fitting.default_network.stacking import with_other_models
from minrisk.hypotheses import BasisExpansion, TableNetwork
from minrisk.hypotheses.expansion import Binning, LookupTable, TargetStatistics
from minrisk.problem import Progress, Solution
from minrisk.runtime import progress
from minrisk.runtime.arrays import Array
from minrisk.solvers.descent.validation import Calibration

# At the default effort. Each member costs memory, and time to predict.
MIN_MEMBERS, MAX_MEMBERS = 2, 24


@np.errstate(all="ignore")  # Overflow is divergence, which a run reports as that.
def blend(search: Search) -> Solution:
    search.run()
    scores, held_out = list(map(out_of_fold_scores, search.trials)), search.held_out
    counts, refits = _member_counts(search, ensemble_selection(held_out, scores, search.is_in_nats))
    held_out.calibrated_loss([blended := np.average(scores, axis=0, weights=counts)])
    # Each trial goes on with the next fold, so that all rows are left out equally often.
    total = (counts - refits).sum()
    folds = np.split(np.arange(total) % len(search.splits), np.cumsum(counts - refits))
    members = {
        k: search.refit(k, int(refits[k])) + [search.trials[k].members[fold] for fold in folds[k]]
        for k in np.argsort(-counts, kind="stable").tolist()
        if counts[k]
    }
    calibration = held_out.calibration([blended])
    rows = np.concatenate([fold for _, fold in search.splits])
    progress.update(search, "blending with linear and kernel models", 1.0)
    networks, fitted = _merge(search, members, calibration)
    return with_other_models(
        search, replace(networks, out_of_fold=(rows, calibration(blended))), fitted
    )


def apportion(weights: Array, total: int) -> Array:
    """Whole numbers with this sum, in proportion to the weights, by the Sainte-Laguë method."""
    quotients = weights[:, None] / (2 * np.arange(total) + 1)
    winners = np.argsort(-quotients, axis=None, kind="stable")[:total] // total
    return np.bincount(winners, minlength=len(weights))


def _member_counts(search: Search, weights: Array) -> tuple[Array, Array]:
    """How many members each trial has, and how many of those are refitted on all rows.

    Refitted members are the better ones, so they take all of the budget that is left.
    """
    costs = np.array([trial.pipeline.cost(trial.best.epochs) for trial in search.trials])
    limits = [trial.pipeline.max_members for trial in search.trials]
    limit = int(min(MAX_MEMBERS * max(search.effort, 1) ** 0.5, *limits))
    options = [apportion(weights, total) for total in range(max(limit, MIN_MEMBERS), 0, -1)]
    remaining = search.budget - search.spent
    refits = next((counts for counts in options if costs @ counts <= remaining), 0 * options[0])
    # The members of a trial are of no use if some rows were kept from all of them.
    seen = np.unique(np.concatenate([training for training, _ in search.splits]))
    reusable = len(search.splits) * (len(seen) == search.problem.rows.count)
    if not reusable and refits.sum() < MIN_MEMBERS:
        refits = apportion(weights, MIN_MEMBERS)
    return next(counts for counts in options if (counts <= refits + reusable).all()), refits


def _merge(
    search: Search, members: dict[int, list[Member]], calibration: Calibration
) -> tuple[Solution, Array]:
    """One `TableNetwork` on the union of all inputs, with its scores of all rows."""
    trials, problem, networks = [search.trials[k] for k in members], search.problem, []
    expansion, indices = _union_of_inputs([trial.pipeline for trial in trials])
    scores = np.zeros((problem.rows.count, problem.rows.outputs))
    for index, group in zip(indices, members.values(), strict=True):
        for member in group:
            weights = member.parameters.input_weights
            padded = np.zeros((len(expansion.all_sources), weights.shape[1]), weights.dtype)
            padded[index] = weights
            networks.append(calibration.folded(member.parameters.with_input_layer(padded)))
            scores += member.scores
    count, leader = len(networks), trials[0]
    hidden, trend = networks[0].hidden_widths, problem.hypothesis.trend
    solution = replace(
        leader.solution,
        parameters=networks[0],
        other_members=tuple(networks[1:]),
        progress=Progress(search.controls.seed, leader.best.epochs, [0] * count, [{}] * count),
        hypothesis=TableNetwork(hidden, search.columns.activation, expansion, trend),
    )
    return solution, calibration(scores / count)


def _union_of_inputs(pipelines: Sequence[Pipeline]) -> tuple[BasisExpansion, list[Array]]:
    """An expansion that has each input once, and the indices in it of each pipeline's inputs."""
    tables = []
    for pipeline in pipelines:
        sources, *terms = pipeline.ramps.arrays
        is_ramp = np.arange(len(sources)) >= pipeline.ramps.smooth
        tables.append(np.column_stack([is_ramp, pipeline.used[sources], *terms]))
    distinct, inverse = np.unique(np.vstack(tables), axis=0, return_inverse=True)
    indices = np.split(inverse.ravel(), np.cumsum(list(map(len, tables)))[:-1])
    is_ramp, sources, *terms = np.ascontiguousarray(distinct.T)
    expansion = replace(pipelines[0].ramps, smooth=int((is_ramp == 0).sum()))
    expansion = expansion.with_arrays([sources.astype(np.int64), *terms])

    binnings, lookups, width = list[Binning](), list[LookupTable](), len(distinct)
    ramps = [len(index) for index in indices]
    for encoder in dict.fromkeys(pipeline.encoder for pipeline in pipelines if pipeline.encoder):
        for k, pipeline in enumerate(pipelines):
            if pipeline.encoder is encoder:
                indices[k] = np.append(indices[k], width + np.arange(encoder.width))
        statistics, width = encoder.fit(), width + encoder.width
        for lookup in statistics.lookups:
            lookups.append(replace(lookup, places=tuple(len(binnings) + k for k in lookup.places)))
        binnings += statistics.binnings
    if lookups:
        expansion = replace(expansion, statistics=TargetStatistics(tuple(binnings), tuple(lookups)))
    contrasts = next((pipeline.contrasts for pipeline in pipelines if pipeline.contrasts), None)
    expansion = replace(expansion, contrasts=contrasts)
    if text := pipelines[0].columns.text:
        # In training, these came before the statistics.
        projected = width + np.arange(text.values.shape[1])
        indices = [np.insert(one, at, projected) for one, at in zip(indices, ramps, strict=True)]
        expansion = replace(expansion, projections=text.projections)
    return expansion, indices
