"""What a model is, for someone who did not fit it."""

import math
from dataclasses import dataclass
from typing import Any

from minrisk.model import Fitted, Model
from minrisk.model.summary import NOUNS, facts
from minrisk.runtime.errors import aligned, counted, listing
from minrisk.tables.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, SparseColumns
from minrisk.tables.encoding.description import describe_column, format_value
from minrisk.tables.frames.images import describe_images
from minrisk.tables.parsing.categories import label_of
from minrisk.targets import as_binary, as_labels, threshold_of
from minrisk.workflow.files import File, resolve_model

MAX_LINES = 200


@dataclass(frozen=True, repr=False)
class Description:
    """What `describe` gives. Printing shows it, and `summary()` has it for JSON."""

    model: Model

    def summary(self) -> dict[str, Any]:
        model, target = self.model, self.model.target
        threshold, binary = threshold_of(target), as_binary(target)
        labels = as_labels(target).classes.tolist() if target.is_single_label else None
        classes = labels and list(map(label_of, labels))
        return {
            "task": model.spec.task,
            "target": target.names,
            "classes": classes,
            "positive": classes[binary.positive] if classes and binary else None,
            "threshold": threshold if math.isfinite(threshold or 0) else None,
            "hypothesis": model.hypothesis.name,
            "loss": model.loss.name,
            "regularizers": [piece.describe() for piece in model.regularizers],
            **{key: getattr(model.result, key) for key in ("solver", "status", "objective", "gap")},
            "has_intervals": model.calibration is not None,
            "roles": dict(model.roles),
            "column_count": model.encoding.inputs.count,
            "columns": self._columns(),
            **self._images(),
        }

    def __repr__(self) -> str:
        model, target = self.model, self.model.target
        summary = facts(model)
        if target.has_intervals:
            summary["Intervals"] = "none" if model.calibration is None else "ready"
        text = (
            f"A {NOUNS[model.spec.task]} for {listing(target.names or []) or 'an unnamed target'}:"
        )
        text += aligned(list(summary.items()))
        if (pixels := model.encoding.pixels) and (shape := model.encoding.inputs.image_shape):
            images = f"images of {describe_images(shape)}, with values from {pixels.span}"
            return f"{text}\nIt takes {images}."
        if not (columns := self._columns()):
            return f"{text}\nIt takes {counted(model.encoding.inputs.count, 'sparse column')}."
        rows = [
            [repr(one["name"]), one["kind"], "yes" if one["needed"] else "no", one["values"]]
            for one in columns[:MAX_LINES]
        ]
        text += "\nIts columns:" + aligned([["name", "read as", "needed", "values"], *rows])
        rest = len(columns) - len(rows)
        return text + f"\n  and {counted(rest, 'more column')}" * bool(rest)

    def _images(self) -> dict[str, Any]:
        pixels, shape = self.model.encoding.pixels, self.model.encoding.inputs.image_shape
        if not (pixels and shape):
            return {}
        return {"image_shape": list(shape), "pixel_range": [pixels.low, pixels.high]}

    def _columns(self) -> list[dict[str, Any]]:
        """Sparse ones and pixels are not listed, since there may be millions."""
        model, unused = self.model, set(self.model.unused_columns())
        if isinstance(model.encoding.columns, SparseColumns) or model.encoding.pixels:
            return []
        entries = []
        for column, is_used in zip(model.encoding.described, model.support.tolist(), strict=True):
            entry: dict[str, Any] = {
                "name": column.name,
                "kind": column.kind,
                "needed": column.kind not in LEFT_OUT and column.name not in unused,
                "used": is_used,
                "had_missing": column.has_missing,
                "values": "used as it is",
            }
            ends = [column.low, column.high]
            if column.kind in CATEGORICAL:
                entry["levels"] = list(column.known)
            elif column.kind in NUMERIC and math.isfinite(column.high - column.low):
                is_date = column.kind == "date"
                entry["range"] = [format_value(column, end) for end in ends] if is_date else ends
            if column.kind not in NUMERIC or "range" in entry:
                entry["values"] = describe_column(column)
            entries.append(entry)
        return entries


def describe(model: Fitted | File) -> Description:
    """What a model predicts, how it was fitted and what columns it needs, as `minrisk describe`.

    Parameters
    ----------
    model : Regressor, Classifier, Model, str or path
        A fitted model, or its file.

    Returns
    -------
    Description
        Printing shows it. `summary()` gives a dict, with each column's levels or range.

    Examples
    --------
    >>> from minrisk import Classifier
    >>> model = Classifier().fit([[0], [0], [5], [5]], ["low", "low", "high", "high"])
    >>> summary = describe(model).summary()
    >>> summary["positive"], summary["columns"][0]["range"]
    ('low', [0.0, 5.0])
    """
    return Description(resolve_model(model))
