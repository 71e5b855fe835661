"""Each migration takes the document of one format, and gives that of the next."""

import re
from typing import Any

import numpy as np

from minrisk.io.model_file.schema import PIECES
from minrisk.runtime.arrays import Array

# In format 2, a class has its name in snake case, with "_loss" after that of a loss, but for these.
NAMES = {
    "FunctionLoss": "own_loss",
    "Omitted": "own_code",
    "Progress": "optimiser",
    "TableEncoder": "encoder",
}
KEYS = {
    "column": {
        "fill": "fill_value",
        "low": "minimum",
        "high": "maximum",
        "rare": "pooled_levels",
        "reference": "drops_reference",
        "has_missing": "marks_missing",
    },
    "expansion": {"smooth": "smooth_inputs"},
    "intervals": {"whole": "of_counts"},
    "noise": {"level": "log_level"},
    "optimiser": {"vectors": "state", "units": "target_units"},
    "spline": {"mix": "terms"},
}
TASKS = {"Regressor": "regression", "Classifier": "classification"}


def from_format_1(document: dict[str, Any], tensors: dict[str, Array]) -> dict[str, Any]:
    """Adds the tensors that format 2 lays out differently.

    Format 1 had `{"class", "arguments", "fitted"}` for each object, with the names that the classes
    and their fields had then. Plain values and arrays are the same in both.
    """
    task = TASKS[document["class"]]
    arguments, fitted = _converted(document["arguments"]), _converted(document["fitted"])
    names, pieces = fitted.get("feature_names_in_"), fitted["regularizer_"] or []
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
        "regularizers": pieces if isinstance(pieces, list) else [pieces],
        "result": fitted["result_"],
        "used_inputs": fitted["support_"],
        "validation": fitted["validation_"],
        "optimiser": fitted["progress_"],
        "intervals": fitted.get("intervals_"),
        "conventions": fitted.get("reading_", {"dict": []}),
    }


def from_format_2(document: dict[str, Any], tensors: dict[str, Array]) -> dict[str, Any]:
    """Format 3 says what the training rows were, and what zone or unit each column had."""
    columns = document["encoding"].get("columns")
    for column in columns if isinstance(columns, list) else ():
        # Those that do not say were trained in UTC, and took durations for their seconds.
        if column["kind"] == "date" and column.get("zone") is None:
            column |= {"zone": "UTC", "lenient": True}
        elif column["kind"] in ("real", "indicator") and column.get("in_seconds") is None:
            # The columns of a sparse matrix have no range, and hold only numbers.
            column["lenient"] = not isinstance(column["minimum"], dict)
    # Format 2 shows groups only through the intervals that were set from them.
    if (document.get("intervals") or {}).get("groups"):
        return document | {"sampling": {"record": "sampling", "has_groups": True}}
    return document


def with_vocabularies(document: dict[str, Any]) -> dict[str, Any]:
    """In any format, a text may list the words of its bag as `levels`."""
    columns = document.get("encoding", {}).get("columns")
    for column in columns if isinstance(columns, list) else ():
        if column["kind"] == "text" and (words := column.pop("levels", None)):
            words = words["tuple"] if isinstance(words, dict) else words
            column["vocabulary"] = {"record": "vocabulary", "terms": words, "basic": True}
    return document


def _converted(value: Any) -> Any:
    match value:
        case list():
            return list(map(_converted, value))
        case {"class": old, "arguments": arguments}:
            name = NAMES.get(old) or re.sub("(?<=[a-z])(?=[A-Z])", "_", old).lower()
            if piece := PIECES.keys() & {name, f"{name}_loss"}:
                return {"piece": piece.pop(), "arguments": _converted(arguments)}
            keys = KEYS.get(name, {})
            return {"record": name} | {keys.get(k, k): _converted(v) for k, v in arguments.items()}
        case dict():
            return {key: _converted(item) for key, item in value.items()}
    return value


def _members(fitted: dict[str, Any], tensors: dict[str, Array]) -> list[dict[str, Any]]:
    if "member_parameters_" in fitted:
        return list(fitted["member_parameters_"])
    weights, biases = fitted.get("coefs_"), fitted.get("intercepts_")
    if weights is None:
        coef, intercept = (
            tensors[value["tensor"]] if isinstance(value, dict) else value
            for value in (fitted["coef_"], fitted["intercept_"])
        )
        tensors["weights"], tensors["bias"] = np.atleast_2d(coef).T, np.atleast_1d(intercept)
        weights, biases = [{"tensor": "weights"}], [{"tensor": "bias"}]
    return [{"record": "parameters", "weights": weights, "biases": biases}]


def _target(arguments: dict[str, Any], fitted: dict[str, Any], outputs: int) -> dict[str, Any]:
    target = {"loss": fitted["loss_"], "names": fitted["target_names_"]}
    if "classes_" not in fitted:
        target["shape"] = [outputs] if fitted["target_ndim_"] == 2 else []
        return target | {"record": "quantities", "has_exposure": fitted["has_exposure_"]}
    if isinstance(threshold := arguments["threshold"], int | float):
        threshold = {"piece": "threshold", "arguments": {"value": threshold}}
    target |= {"labels": fitted["classes_"], "class_weight": arguments["class_weight"]}
    return target | {"record": "classes", "threshold": threshold, "cutoff": fitted["cutoff_"]}
