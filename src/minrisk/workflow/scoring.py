"""From a model and a file with known targets to scores."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from minrisk.encoding.spellings import loosely
from minrisk.errors import listing, named
from minrisk.evaluation import Scorecard, score_model
from minrisk.io.model_file import read_model
from minrisk.io.reading import Options, TableReader, Trained
from minrisk.model import Fitted, as_model
from minrisk.workflow import targets
from minrisk.workflow.large_files import Streamer
from minrisk.workflow.naming import about


def evaluate_file(
    model: Fitted | str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    target: Sequence[str] | str | None = None,
    group: str | None = None,
    interval: float | None = 0.9,
    memory: float | str | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Scorecard:
    """Score a model on a file with known targets, as `minrisk evaluate` does.

    Parameters
    ----------
    model : Regressor, Classifier, Model, str or path
        A fitted model, or its file.
    file : str or path
        The table, or "-" for standard input. Rows with no target are skipped, with a warning.
    target : str or list of str, optional
        The columns of true values, if they are not named as in training.
    group : str, optional
        A column that marks rows that are not independent, which widens the confidence intervals.
    interval : float or None, default=0.9
        The coverage of the prediction intervals to measure, for a regressor.
    memory : str or int, optional
        A table that would need more bytes, by default "4GB", is streamed.
    scheduler : str, optional
        The address of a Dask cluster to work on, whose workers can read the Parquet.
    **reading
        The options of `read_table`, such as `decimal` or `missing`.

    Returns
    -------
    Scorecard
        As `score_model` gives it.

    Examples
    --------
    >>> import minrisk as mr
    >>> model = mr.fit_file("examples/penguins.csv", "species", hypothesis="linear").model
    >>> evaluate_file(model, "examples/penguins.csv").scores["accuracy"].value > 0.98
    True
    """
    fitted = read_model(model) if isinstance(model, str | os.PathLike) else as_model(model)
    file, names = Path(file), _columns_to_score(fitted.target.names, targets.listed(target))
    fitted = replace(fitted, target=replace(fitted.target, names=names))
    reader = TableReader(file, Options(**reading), Trained.of(fitted))
    rows: tuple[Any, Any]
    with ExitStack() as stack, about(file):
        if (streamer := Streamer(memory, scheduler, stack)).is_needed(file):
            rows = targets.split_off_streamed_target(streamer.frames(file, reader), names)
        else:
            X, y, _ = targets.split_off_target(reader.read(), names)
            if fitted.spec.task == "regression":
                targets.check_target(y, "regression")
            rows = X, targets.as_target(y)
        return score_model(fitted, *rows, groups=group, coverage=interval or None)


def _columns_to_score(trained: list[str] | None, given: list[str]) -> list[str]:
    """In the order of the model's outputs."""
    if not given:
        if not trained:
            raise ValueError(f"The model does not know its target's name. Pass {named('target')}.")
        return trained
    if trained and len(given) != len(trained):
        raise ValueError(
            f"The model predicts {listing(trained)}. Pass one {named('target')} for each."
        )
    return trained if trained and set(map(loosely, given)) == set(map(loosely, trained)) else given
