"""The schema of format 3: each kind of record, with its keys.

The names on the left are the file's, and never change. Those on the right say where a value goes
today, so renaming a class or a field changes only this table. A key may be left out if its value is
the default, which is how keys are added. A step's operations have stable names too, which
`io/traced/operations.py` lists with their settings.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from minrisk import layers
from minrisk.hypotheses import MLP, BasisExpansion, Linear, Network, Parameters, TableNetwork, Trend
from minrisk.hypotheses.expansion import (
    Binning,
    Contrasts,
    LookupTable,
    Projection,
    TargetStatistics,
)
from minrisk.hypotheses.kernel import Kernel, KernelExpansion
from minrisk.hypotheses.trend import KernelTerm
from minrisk.io.traced.graph import Rows, Step, TracedGraph
from minrisk.io.traced.pieces import TracedHypothesis, TracedLayer
from minrisk.layers.activations import Identity
from minrisk.losses import LOSSES
from minrisk.losses.base import FunctionLoss
from minrisk.model import Model, Spec
from minrisk.model.intervals import Intervals, Later, Noise
from minrisk.model.validation import Validation
from minrisk.piece import Omitted
from minrisk.problem import Progress, Result
from minrisk.regularizers import REGULARIZERS, Penalize
from minrisk.solvers.descent import GD, SGD, Adam, EarlyStopping
from minrisk.tables.dataset.sampling import Sampling
from minrisk.tables.drift.clustering import Clustering
from minrisk.tables.drift.profile import Profile
from minrisk.tables.encoding import EncoderOptions, Encoding
from minrisk.tables.encoding.columns import Column, SparseColumns
from minrisk.tables.encoding.holidays import Holidays, Period
from minrisk.tables.encoding.pixels import PixelColumns
from minrisk.tables.encoding.splines import Spline
from minrisk.tables.frames.matching import Inputs
from minrisk.tables.text.vocabulary import Vocabulary
from minrisk.targets import (
    Classes,
    Cutoff,
    MultiLabel,
    MultiQuantile,
    OrderedClasses,
    RegressionTarget,
    Threshold,
)
from minrisk.targets.survival import Baseline, SurvivalTarget


@dataclass(frozen=True)
class Record:
    """`keys` maps the file's keys to the arguments of `kind`. Those in `tuples` are JSON lists."""

    kind: Callable[..., Any]
    keys: dict[str, str]
    tuples: frozenset[str]


def _record(kind: Callable[..., Any], same: str, tuples: str = "", **renamed: str) -> Record:
    return Record(kind, {key: key for key in same.split()} | renamed, frozenset(tuples.split()))


RECORDS = {
    "model": _record(
        Model,
        # The specification goes first, so that what cannot be saved is named as an argument.
        "specification encoding target hypothesis members regularizers result validation "
        "conventions roles sampling",
        "members regularizers",
        specification="spec",
        used_inputs="support",
        optimiser="progress",
        intervals="calibration",
        profile="seen",
    ),
    "specification": _record(
        Spec,
        "task hypothesis loss regularizer solver encoder multiclass class_weight threshold cv "
        "intervals max_columns refit warm_start tol max_iter memory n_jobs random_state verbose "
        "effort",
    ),
    "encoding": _record(
        Encoding, "inputs columns options numbered interactions", "numbered interactions"
    ),
    "inputs": _record(
        Inputs,
        "count names image_shape",
        "names image_shape",
        numbered="is_numbered",
        double="is_double",
        flat="is_flat",
    ),
    "encoder": _record(
        EncoderOptions,
        "real nominal ordinal text drop splines knots scale center drop_reference max_levels "
        "max_words calendar interactions reference yearly holidays decimal date_order "
        "auto_text tfidf sequence",
    ),
    "column": _record(
        Column,
        "name kind center scale levels calendar spline zone offsets in_seconds order by_value "
        "year_end harmonics holidays convention unit vocabulary positions",
        "levels pooled_levels calendar offsets order positions",
        fill_value="fill",
        minimum="low",
        maximum="high",
        pooled_levels="rare",
        unlisted_levels="unlisted",
        drops_reference="reference",
        lenient="is_lenient",
        marks_missing="has_missing",
    ),
    "vocabulary": _record(Vocabulary, "terms idf lengths", "terms lengths", basic="is_basic"),
    "holidays": _record(
        Holidays, "terms days places first last period ending", "terms days places"
    ),
    "period": _record(Period, "unit length"),
    "sparse_columns": _record(SparseColumns, "", count="width"),
    "pixel_columns": _record(
        PixelColumns,
        "center scale mean faint names",
        "names",
        count="width",
        minimum="low",
        maximum="high",
    ),
    "spline": _record(Spline, "knots", "knots terms", terms="mix"),
    "quantities": _record(RegressionTarget, "loss names shape has_exposure has_offset", "shape"),
    "classes": _record(Classes, "loss names labels class_weight threshold cutoff has_offset"),
    "fan": _record(MultiQuantile, "loss names shape has_offset", "shape"),
    "ordered_classes": _record(OrderedClasses, "loss names labels class_weight has_offset"),
    "multi_label": _record(MultiLabel, "loss names count has_offset"),
    "survival": _record(
        SurvivalTarget, "loss names has_entry has_offset baseline", "strata", strata="labels"
    ),
    "baseline": _record(Baseline, "times log_hazards starts ends"),
    "cutoff": _record(Cutoff, "positive score"),
    "parameters": _record(Parameters, "weights biases free statistics"),
    "table_network": _record(TableNetwork, "hidden activation expansion trend"),
    "kernel_expansion": _record(
        KernelExpansion, "kind length_scale centers column_scales max_centers"
    ),
    "expansion": _record(
        BasisExpansion,
        "sources lows highs origins slopes limit statistics projections contrasts",
        "projections",
        smooth_inputs="smooth",
    ),
    "statistics": _record(TargetStatistics, "binnings lookups", "binnings lookups"),
    "binning": _record(Binning, "column edges"),
    "lookup": _record(LookupTable, "keys values", "binnings", binnings="places"),
    "trend": _record(Trend, "columns lows highs slopes kernels", "kernels"),
    "kernel_term": _record(KernelTerm, "inputs axes frequencies weights slopes"),
    "contrasts": _record(Contrasts, "columns zeros scales"),
    "projection": _record(Projection, "columns matrix origins"),
    "result": _record(Result, "objective gap status solver history"),
    "validation": _record(Validation, "strengths losses standard_errors", one_error="one_se"),
    "optimiser": _record(Progress, "seed epochs steps", state="vectors", target_units="units"),
    "intervals": _record(
        Intervals, "noises levels quantiles rows groups later floor growth", of_counts="is_count"
    ),
    "later_intervals": _record(Later, "column last intervals window"),
    "noise": _record(Noise, "columns lows highs weights", log_level="level"),
    "profile": _record(
        Profile, "counts quantiles levels means clustering unweighted", usual="modes"
    ),
    "clustering": _record(Clustering, "correlations groups size"),
    "sampling": _record(Sampling, "weights is_tabulated has_groups time series rows"),
    "graph": _record(TracedGraph, "name arguments steps result", "steps"),
    "step": _record(Step, "operation inputs settings", "inputs settings"),
    "rows": _record(Rows, "times plus"),
    "traced_layer": _record(
        TracedLayer, "row_shape", "row_shape", graph="traced", trainable="is_trainable"
    ),
    "traced_hypothesis": _record(TracedHypothesis, "", graph="traced", parameters="fitted"),
    "own_code": _record(Omitted, "name"),
    "own_loss": _record(FunctionLoss, "function variance_power", link="link_name"),
}

# Public pieces are kept by their public arguments.
PIECES: dict[str, type] = {
    "linear": Linear,
    "kernel": Kernel,
    "mlp": MLP,
    "network": Network,
    "dense_layer": layers.Dense,
    "flatten_layer": layers.Flatten,
    "dropout_layer": layers.Dropout,
    "residual_layer": layers.Residual,
    "conv2d_layer": layers.Conv2D,
    "max_pool_layer": layers.MaxPool,
    "average_pool_layer": layers.AveragePool,
    "global_average_pool_layer": layers.GlobalAveragePool,
    "batch_norm_layer": layers.BatchNorm,
    "layer_norm_layer": layers.LayerNorm,
    "relu_layer": layers.ReLU,
    "silu_layer": layers.SiLU,
    "tanh_layer": layers.Tanh,
    "sigmoid_layer": layers.Sigmoid,
    "identity_layer": Identity,
    "activation_layer": layers.Activation,
    "gd": GD,
    "sgd": SGD,
    "adam": Adam,
    "early_stopping": EarlyStopping,
    "threshold": Threshold,
    **{f"{name}_loss": loss for name, loss in LOSSES.items()},
    **REGULARIZERS,
    "penalize": Penalize,
}
