"""From a model and a file with known targets to scores."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from minrisk.analysis.evaluation import Scorecard, score_model
from minrisk.io.tables import Options, TableReader, Trained
from minrisk.io.tables.options import as_list
from minrisk.model import Fitted
from minrisk.runtime.errors import listing, named
from minrisk.runtime.warning import warn
from minrisk.tables.dataset.follow_up import split_event
from minrisk.tables.frames.matching import by_name
from minrisk.workflow import images
from minrisk.workflow.files import File, Files, as_source, naming_file, resolve_model
from minrisk.workflow.follow_up import LABELS, check_follow_up
from minrisk.workflow.streaming import Streamer
from minrisk.workflow.targets import LabelledRows, check_target


def evaluate_file(
    model: Fitted | File,
    file: Files,
    *,
    target: Sequence[str] | str | None = None,
    group: str | None = None,
    weight: str | None = None,
    exposure: str | None = None,
    offset: str | None = None,
    event: str | dict[str, Any] | None = None,
    entry: str | None = None,
    strata: str | None = None,
    interval: float | None = 0.9,
    positive: Any = None,
    memory: float | str | None = None,
    scheduler: str | None = None,
    **reading: Any,
) -> Scorecard:
    """Score a model on a file with known targets, as `minrisk evaluate` does.

    Rows with no target are skipped, with a warning.

    Parameters
    ----------
    model : Regressor, Classifier, Model, str or path
        A fitted model, or its file.
    file : str, path or list of them
        A table as `read_table` takes it, in one file or several, or "-" for standard input. Or
        a folder of images, with a subfolder for each class.
    target : str or list of str, optional
        The columns of true values, if they are not named as in training.
    group : str, optional
        A column that marks rows that are not independent, which widens the confidence intervals.
        By default they go by any groups or time that the model remembers.
    weight, exposure, offset : str, optional
        The columns that hold these, by default those that the model remembers.
    event, entry, strata : str, optional
        Likewise, for a survival model. They are as in `fit_file`.
    interval : float or None, default=0.9
        The coverage of the prediction intervals to measure, for a regressor.
    positive : class label, optional
        Of two classes, the one that scores such as the precision are about.
    memory : str or int, optional
        A table that would need more bytes, by default "4GB", is streamed.
    scheduler : str, optional
        The address of a Dask cluster to work on, whose workers can read the Parquet.
    **reading
        The options of `read_table`, such as `decimal` or `missing`. For images,
        `skip_unreadable` and `label_depth`.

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
    fitted, file = resolve_model(model), as_source(file)
    with naming_file(file):
        if images.are_images_for(fitted, file):
            stated = {"target": target, "group": group, "weight": weight, "exposure": exposure}
            images.refuse_options(**stated, offset=offset, scheduler=scheduler)
            rows = images.read_for_scoring(fitted, file, reading)
            if fitted.spec.task == "regression":
                check_target(rows.y, "regression")
            return score_model(fitted, *rows.pair, positive=positive, coverage=interval or None)
    names = _columns_to_score(fitted.target.names, as_list(target))
    fitted = replace(fitted, target=replace(fitted.target, names=names))
    given: dict[str, Any] = {"sample_weight": weight, "exposure": exposure, "offset": offset}
    given |= {"event": event, "entry": entry, "strata": strata}
    columns = {role: split_event(at)[0] or fitted.roles.get(role) for role, at in given.items()}
    labels = tuple(filter(None, map(columns.pop, LABELS)))
    trained = Trained.of(fitted, filter(None, columns.values()))
    trained = replace(trained, time=fitted.roles.get("time"), categories=labels)
    reader = TableReader(file, Options(**reading), trained)
    with Streamer(memory, scheduler) as streamer, naming_file(file):
        rows = LabelledRows.of_file(streamer.table(reader), names)
        if fitted.spec.task == "regression":
            check_target(rows.y, "regression")
        extras = fitted.with_remembered(rows.X, given)
        if extras["sample_weight"] is None and (name := columns.get("sample_weight")):
            warn(f"There is no column {name!r}, which weighted the fit, so all rows count alike.")
        if fitted.spec.task == "survival" and not rows.frames:
            check_follow_up(rows, extras)
        extras |= {"groups": group, "positive": positive, "coverage": interval or None}
        return score_model(fitted, *rows.pair, **extras)


def _columns_to_score(trained: list[str] | None, given: list[str]) -> list[str]:
    """In the order of the model's outputs. A name from training keeps its place among them."""
    if not given:
        if not trained:
            raise ValueError(f"The model does not know its target's name. Pass {named('target')}.")
        return trained
    if not trained:
        return given
    if len(given) != len(trained):
        raise ValueError(
            f"The model predicts {listing(trained)}. Pass one {named('target')} for each."
        )
    positions = list(map(by_name(given, trained), trained))
    others = (name for j, name in enumerate(given) if j not in positions)
    return [given[j] if j >= 0 else next(others) for j in positions]
