"""Warm starts and `partial_fit`: what a fit takes over from the one before."""

from collections.abc import Sequence
from dataclasses import replace

from minrisk.fitting import pieces
from minrisk.fitting.assembly import build_setup
from minrisk.fitting.setup import Setup
from minrisk.fitting.target_scaling import has_scale_changed
from minrisk.fitting.task import Task
from minrisk.fitting.tuning.folds import member_splits
from minrisk.hypotheses import Kernel, KernelExpansion, Network, TableNetwork
from minrisk.losses.shifted import unshifted
from minrisk.model import Model, Spec
from minrisk.problem import Controls, Progress, Split, WarmStart
from minrisk.regularizers import L2, Regularizer
from minrisk.runtime.arrays import Array
from minrisk.runtime.errors import listing
from minrisk.runtime.threads import ThreadPool
from minrisk.tables.dataset import Dataset
from minrisk.targets import Classes, as_labels

# A prior that is set by fewer rows than this shrinks the weights by over 5%.
MIN_ROWS_FOR_PRIOR, WEAK_STRENGTH = 20, 0.001
# A fit has memorised its rows if its held-out loss is this share above its loss on them. A sample
# of so many rows is taken for those if its loss is within this share of that gap.
GAP_SHARE, SAMPLE_ROWS = 0.25, 5000


def next_task(
    start: Model, spec: Spec, data: Dataset, pool: ThreadPool, classes: Array | None
) -> Task:
    """For a further epoch, whose targets keep their classes, names and order."""
    known = as_labels(start.target).classes if start.target.is_single_label else None
    if classes is not None and known is not None and set(classes.tolist()) != set(known.tolist()):
        raise ValueError(f"classes must stay {listing(known.tolist(), 10)}.")
    task = Task.of(spec, data, pool, known)
    start.require(exposure=task.part.exposure, offset=task.part.offset)
    target = replace(task.target, names=start.target.names or task.target.names)
    if known is not None and type(target) is Classes:
        target = replace(target, labels=known)  # whatever order these rows declare
    return replace(task, target=target)


def prepare(
    spec: Spec, task: Task, pool: ThreadPool, controls: Controls, start: Model | None
) -> tuple[Setup, Controls]:
    """The setup of a fit, and controls that begin it at the `start`, if they can."""
    resumed = start if start and (controls.one_epoch or _can_resume(start, spec, task)) else None
    setup = build_setup(spec, task, pool, resumed)
    controls = _with_members(controls, setup)
    if controls.one_epoch:
        setup = _for_one_epoch(setup, resumed)
    if start is None:
        return setup, controls
    starts = tuple(filter(None, map(setup.in_solver_units, start.members)))
    is_compatible = bool(starts) and (
        bool(resumed) or (setup.is_linear and not start.hypothesis.is_kernel)
    )
    is_compatible = is_compatible and task.target.can_start_from(start.target)
    units = start.progress.units if start.progress else None
    if is_compatible and resumed and units and not controls.one_epoch:
        is_compatible = not has_scale_changed(setup.problem, units)
    if is_compatible and resumed and not controls.one_epoch:
        is_compatible = not _has_memorised(resumed, setup)
    if not is_compatible:
        if controls.one_epoch:
            raise ValueError("The hypothesis or the targets have changed since the last fit.")
        fresh = build_setup(spec, task, pool) if resumed else setup
        return fresh, _with_members(controls, fresh)
    warm_start = WarmStart(starts, start.progress if resumed else None)
    return setup, replace(controls, warm_start=warm_start, members=len(starts))


def progress_to_keep(setup: Setup, progress: Progress | None) -> Progress | None:
    """An ensemble's optimiser state is four times its size, so it is kept only on request."""
    spec = setup.spec
    if progress and setup.default_solver and isinstance(spec.solver, str) and not spec.warm_start:
        return replace(progress, vectors=[{} for _ in progress.vectors])
    return progress


def _with_members(controls: Controls, setup: Setup) -> Controls:
    """Add how many members there are, and which rows they hold out."""

    def splits(members: int, seed: int) -> list[Split]:
        found = member_splits(setup.spec.cv, setup.task.coded, members, seed, setup.task.part.X)
        if not (found or isinstance(setup.spec.solver, str)):
            raise ValueError(
                "Early stopping needs rows to hold out, and there are too few. Give more rows, or "
                "stop='training'."
            )
        return found

    return replace(controls, splits=splits, members=setup.members)


def _can_resume(start: Model, spec: Spec, task: Task) -> bool:
    """Whether a descent can keep the columns as they were encoded, and its own state."""
    hypothesis = pieces.resolve_hypothesis(spec)
    table, inputs = task.summary.schema, start.encoding.inputs
    is_convex = pieces.as_solved(hypothesis).is_linear
    if is_convex and (isinstance(spec.solver, str) or not start.progress):
        return False
    if hypothesis.is_kernel and not _has_same_kernel(start, spec):
        return False
    # On the rows that they were made from, target statistics would give the targets away.
    if start.hypothesis.expansion and start.hypothesis.expansion.is_supervised:
        return False
    options, stated = start.encoding.options, pieces.resolve_regularizers(spec, hypothesis, task)
    is_default_encoder = isinstance(spec.encoder, str) and options is not None
    kind = TableNetwork if spec.names("hypothesis", "mlp") else type(hypothesis)
    kind = Network if spec.names("hypothesis", "cnn") else kind
    kind = KernelExpansion if hypothesis.is_kernel else kind
    return (
        table.shape[1] == inputs.count
        and (table.image_shape or ())[:2] in ((), (inputs.image_shape or ())[:2])
        and (inputs.names is None or table.names is None or set(inputs.names) == set(table.names))
        and (is_default_encoder or repr(spec.encoder) == repr(options))
        and type(start.hypothesis) is kind
        and _directions(stated) == _directions(start.regularizers)
        and (start.hypothesis.trend is None or _can_keep_trend(task, stated))
    )


def _has_memorised(start: Model, setup: Setup) -> bool:
    """Whether a blend of classifiers does about as well on these rows as on those that it learnt.

    Its members have seen all of those, so calibration on any would make them overconfident.
    """
    losses, fitted = start.result.history.get("validation_loss", ()), start.result.objective
    is_blend = (
        start.spec.names("hypothesis", "mlp") and start.progress and not start.progress.steps[0]
    )
    if not (is_blend and start.target.has_labels and len(losses)):
        return False
    rows, gap = setup.problem.rows.sample(SAMPLE_ROWS), min(losses) - fitted
    values = start.loss.values(*unshifted(rows.y, start.scores_of(rows.X)))
    loss = (rows.normalised_weights @ values).sum() / rows.normalised_weights.sum()
    return bool(gap > GAP_SHARE * fitted and abs(loss - fitted) < GAP_SHARE * gap)


def _has_same_kernel(start: Model, spec: Spec) -> bool:
    """The arguments are also read off the fitted kernel, since `set_params` changes the stated."""
    if repr(spec.hypothesis) != repr(start.spec.hypothesis):
        return False
    # The centres that a sparse fit has dropped must be able to come back.
    if pieces.selects_centers(spec) or pieces.selects_centers(start.spec):
        return False
    stated = {name: getattr(spec.hypothesis, name, None) for name in Kernel().get_params()}
    return all(at in (None, getattr(start.hypothesis, name, None)) for name, at in stated.items())


def _can_keep_trend(task: Task, given: list[Regularizer]) -> bool:
    """Unless it comes off the targets, it is an offset, which only rows in memory can be given."""
    is_allowed = all(piece.allows_trend for piece in given)
    return is_allowed and (task.target.has_residual_loss or not task.data.is_streamed)


def _directions(regularizers: Sequence[Regularizer]) -> list[str]:
    return [piece.describe() for piece in regularizers if piece.monotone_columns]


def _for_one_epoch(setup: Setup, resumed: Model | None) -> Setup:
    if getattr(setup.spec.solver, "stop", None):
        raise ValueError("partial_fit runs one epoch, so its solver cannot have a stop.")
    if setup.problem.estimate:
        raise ValueError(
            f"partial_fit cannot estimate the parameters of the {setup.problem.loss.name} loss. "
            "Give it the loss_ of a fit to some of the rows."
        )
    if setup.regularizer and setup.regularizer.is_tuned:
        raise ValueError(f"partial_fit cannot tune {setup.regularizer}. Give it a number.")
    if not (setup.is_linear and setup.spec.names("regularizer", "auto")):
        return setup
    if resumed:
        # Otherwise the strength would follow the size of each chunk.
        strength = getattr(next(iter(resumed.regularizers), None), "strength", 0.0)
        return replace(setup, regularizers=[L2(strength)])
    # So few rows are the first of many, and their prior would go on shrinking the weights.
    is_small = setup.task.sample_size < MIN_ROWS_FOR_PRIOR
    return replace(setup, regularizers=[L2(WEAK_STRENGTH)]) if is_small else setup
