"""Migrates a document of format 1 to format 2.

Format 1 had `{"class", "arguments", "fitted"}` for each object, with the names that the classes and
their fields had then. Plain values and arrays are the same in both.
"""

from typing import Any

import numpy as np

from minrisk.arrays import Array

# For each class: its record, and the keys whose names differ.
RECORDS: dict[str, tuple[str, dict[str, str]]] = {
    "Column": (
        "column",
        {
            "fill": "fill_value",
            "low": "minimum",
            "high": "maximum",
            "rare": "pooled_levels",
            "reference": "drops_reference",
            "has_missing": "marks_missing",
        },
    ),
    "Cutoff": ("cutoff", {}),
    "Expansion": ("expansion", {"smooth": "smooth_inputs"}),
    "FunctionLoss": ("own_loss", {}),
    "Intervals": ("intervals", {"whole": "of_counts"}),
    "Noise": ("noise", {"level": "log_level"}),
    "Omitted": ("own_code", {}),
    "Parameters": ("parameters", {}),
    "Progress": ("optimiser", {"vectors": "state", "units": "target_units"}),
    "Result": ("result", {}),
    "Spline": ("spline", {"mix": "terms"}),
    "TableEncoder": ("encoder", {}),
    "TableNetwork": ("table_network", {}),
    "Trend": ("trend", {}),
    "Validation": ("validation", {}),
}
PIECES = {
    "Absolute": "absolute_loss",
    "Adam": "adam",
    "Augment": "augment",
    "Dropout": "dropout",
    "EarlyStopping": "early_stopping",
    "ElasticNet": "elastic_net",
    "Exponential": "exponential_loss",
    "GD": "gd",
    "GroupLasso": "group_lasso",
    "Hinge": "hinge_loss",
    "Huber": "huber_loss",
    "ImageFlip": "image_flip",
    "ImageShift": "image_shift",
    "InputNoise": "input_noise",
    "L1": "l1",
    "L2": "l2",
    "LabelSmoothing": "label_smoothing",
    "Linear": "linear",
    "Logistic": "logistic_loss",
    "MLP": "mlp",
    "MaxNorm": "max_norm",
    "Poisson": "poisson_loss",
    "Quantile": "quantile_loss",
    "SGD": "sgd",
    "Softmax": "softmax_loss",
    "Squared": "squared_loss",
    "SquaredHinge": "squared_hinge_loss",
    "Threshold": "threshold",
}
TASKS = {"Regressor": "regression", "Classifier": "classification"}


def migrate(document: dict[str, Any], tensors: dict[str, Array]) -> dict[str, Any]:
    """Adds the tensors that format 2 lays out differently."""
    task = TASKS[document["class"]]
    arguments, fitted = _converted(document["arguments"]), _converted(document["fitted"])
    names, regularizer = fitted.get("feature_names_in_"), fitted["regularizer_"]
    inputs = {"count": fitted["n_features_in_"], "names": names and names["array"]}
    encoding = {"record": "encoding", "inputs": {"record": "inputs", **inputs}}
    if encoder := document["fitted"]["encoder_"]:
        columns = _converted(encoder["fitted"]["columns_"])
        encoding |= {"options": fitted["encoder_"], "columns": columns}
    members = _members(fitted, tensors)
    return {
        "record": "model",
        "specification": {"record": "specification", "task": task, **arguments},
        "encoding": encoding,
        "target": _target(arguments, fitted, len(tensors[members[0]["biases"][-1]["tensor"]])),
        "hypothesis": fitted["hypothesis_"],
        "members": members,
        "regularizers": regularizer
        if isinstance(regularizer, list)
        else [*filter(None, [regularizer])],
        "result": fitted["result_"],
        "used_inputs": fitted["support_"],
        "validation": fitted["validation_"],
        "optimiser": fitted["progress_"],
        "intervals": fitted.get("intervals_"),
        "conventions": fitted.get("reading_", {"dict": []}),
    }


def _converted(value: Any) -> Any:
    match value:
        case list():
            return list(map(_converted, value))
        case {"class": name, "arguments": arguments} if name in PIECES:
            return {"piece": PIECES[name], "arguments": _converted(arguments)}
        case {"class": name, "arguments": arguments}:
            record, renamed = RECORDS[name]
            return {"record": record} | {
                renamed.get(k, k): _converted(v) for k, v in arguments.items()
            }
        case dict():
            return {key: _converted(item) for key, item in value.items()}
    return value


def _members(fitted: dict[str, Any], tensors: dict[str, Array]) -> list[dict[str, Any]]:
    if "member_parameters_" in fitted:
        return list(fitted["member_parameters_"])
    if "coefs_" in fitted:
        return [
            {"record": "parameters", "weights": fitted["coefs_"], "biases": fitted["intercepts_"]}
        ]
    coef, intercept = (
        tensors[value["tensor"]] if isinstance(value, dict) else value
        for value in (fitted["coef_"], fitted["intercept_"])
    )
    tensors["weights"], tensors["bias"] = np.atleast_2d(coef).T, np.atleast_1d(intercept)
    weights, biases = [{"tensor": "weights"}], [{"tensor": "bias"}]
    return [{"record": "parameters", "weights": weights, "biases": biases}]


def _target(arguments: dict[str, Any], fitted: dict[str, Any], outputs: int) -> dict[str, Any]:
    shared = {"loss": fitted["loss_"], "names": fitted["target_names_"]}
    if "classes_" not in fitted:
        shape = [outputs] if fitted["target_ndim_"] == 2 else []
        return {
            "record": "quantities",
            **shared,
            "shape": shape,
            "has_exposure": fitted["has_exposure_"],
        }
    if isinstance(threshold := arguments["threshold"], int | float):
        threshold = {"piece": "threshold", "arguments": {"value": threshold}}
    own = {"labels": fitted["classes_"], "class_weight": arguments["class_weight"]}
    return {
        "record": "classes",
        **shared,
        **own,
        "threshold": threshold,
        "cutoff": fitted["cutoff_"],
    }
