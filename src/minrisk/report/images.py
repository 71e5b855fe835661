"""The scored images that a model got most wrong, as pictures within the page."""

import base64
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from minrisk.analysis.evaluation import Evaluation
from minrisk.runtime.arrays import Array, as_dense
from minrisk.tables.frames.images import with_channels
from minrisk.tables.frames.values import stored_numbers
from minrisk.targets import as_labels

MAX_MISTAKES, MAX_SIDE = 24, 128


@dataclass(frozen=True)
class Mistake:
    """`source` is a data URL."""

    source: str
    caption: str
    name: str


def worst_mistakes(result: Evaluation, files: Sequence[str] | None) -> Iterator[Mistake]:
    """By their loss. `files` names all rows of the table that the scored ones came from."""
    encoding, target, outcomes = result.fitted.encoding, result.fitted.target, result.outcomes
    if not (encoding.pixels and (shape := encoding.inputs.image_shape)):
        return
    count, table = result.sample.count, result.sample.table
    truth, predicted = outcomes.truth.reshape(count, -1), outcomes.predicted.reshape(count, -1)
    wrong = np.flatnonzero((truth != predicted).any(axis=1) & (result.sample.weights > 0))
    losses = outcomes.losses.reshape(count, -1).sum(axis=1)

    def in_words(values: Array) -> str:
        if not target.is_single_label:
            return ", ".join(f"{value:.4g}" for value in values.tolist())
        return str(as_labels(target).classes[values[0]]) if values[0] >= 0 else "a new class"

    for k in wrong[np.argsort(-losses[wrong], kind="stable")[:MAX_MISTAKES]]:
        values = as_dense(stored_numbers(table.take(np.array([k])), encoding.locate(table), {}))
        low, high = encoding.pixels.low, encoding.pixels.high
        shares = (values.reshape(with_channels(shape)) - low) / ((high - low) or 1)
        caption, row = f"{in_words(truth[k])}, taken for {in_words(predicted[k])}", result.rows[k]
        yield Mistake(_as_url(shares), caption, files[row] if files else f"position {row}")


def _as_url(shares: Array) -> str:
    from PIL import Image

    shown = shares if shares.shape[2] == 3 else shares.mean(axis=2)
    image = Image.fromarray(np.round(255 * shown.clip(0, 1)).astype(np.uint8))
    image.thumbnail((MAX_SIDE, MAX_SIDE))
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
