"""From a file to a model: choose and score one, then refit it on all rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from time import perf_counter
from typing import Any, Literal

from minrisk.analysis.evaluation import Evaluation, evaluate
from minrisk.analysis.evaluation.model_selection import Announcer, announcer, choose
from minrisk.analysis.inference.wald import check_options
from minrisk.analysis.metrics.experience import NEEDS_RATES, SURVIVAL_HAS_NO_RATES
from minrisk.analysis.rating.table import Bands
from minrisk.fitting.pieces import is_regularized, resolve_encoder, resolve_hypothesis
from minrisk.hypotheses import Hypothesis
from minrisk.io.file_kinds import Kind, check_kind
from minrisk.io.tables import Options, TableReader
from minrisk.io.tables.options import as_list
from minrisk.losses import resolve_loss
from minrisk.model import Model, Spec, as_model
from minrisk.model.spec import Reporter
from minrisk.runtime.errors import named
from minrisk.runtime.progress import shown
from minrisk.runtime.warning import recorded_warnings, silenced
from minrisk.tables.dataset.follow_up import split_event
from minrisk.tables.encoding.categorical import TruncationWarning
from minrisk.targets import Threshold
from minrisk.workflow import images
from minrisk.workflow.files import File, Files, as_source, check_outputs, naming_file, paths_in
from minrisk.workflow.streaming import Streamer
from minrisk.workflow.targets import stated_task
from minrisk.workflow.training import OF_WEIGHTS, Candidate, Training
from minrisk.workflow.training_file import Roles, TrainingFile

OUTPUT_KINDS: dict[str, Kind] = {"output": "model", "report": "report"}
USUAL_LOSSES = {"regression": "squared", "classification": "logistic", "survival": "cox"}
Names = Sequence[str] | str | None


def fit_file(
    file: Files,
    target: Names = None,
    *,
    hypothesis: Hypothesis | str = "auto",
    loss: Any = None,
    regularizer: Any = "auto",
    solver: Any = "auto",
    effort: float = 1,
    max_columns: int | None = None,
    refit: bool = False,
    task: str = "auto",
    balanced: bool = False,
    threshold: Threshold | float | None = None,
    drop: Names = None,
    nominal: Names = None,
    real: Names = None,
    date: Names = None,
    text: Names = None,
    auto_text: bool | None = None,
    sequence: Names = None,
    ordinal: Mapping[str, Sequence[Any]] | None = None,
    splines: Names = None,
    interactions: Sequence[tuple[str, str]] | None = None,
    reference: Mapping[str, Any] | None = None,
    holidays: str | None = None,
    weight: str | None = None,
    exposure: str | None = None,
    offset: str | None = None,
    event: str | dict[str, Any] | None = None,
    entry: str | None = None,
    strata: str | None = None,
    max_levels: int | None = None,
    max_words: int | None = None,
    image_size: int | Sequence[int] | None = None,
    holdout: float = 0.2,
    folds: int | None = None,
    test: Files | None = None,
    group: str | None = None,
    time: str | Literal[False] | None = None,
    interval: float = 0.9,
    memory: float | str | None = None,
    scheduler: str | None = None,
    n_jobs: int | None = None,
    random_state: int = 0,
    output: File | None = None,
    report: File | None = None,
    predictions: File | None = None,
    coefficients: File | None = None,
    rating_table: File | None = None,
    bands: Bands = None,
    covariance: File | None = None,
    marginal_effects: File | None = None,
    joint_test: str | Sequence[str | Sequence[str]] | None = None,
    robust: bool | None = None,
    verbose: bool | Announcer = False,
    progress: Reporter | None = None,
    **reading: Any,
) -> Training:
    """Read a file, score a model on held-out rows and refit it on all, as `minrisk fit` does.

    Rows with no target are skipped, with a warning.

    Parameters
    ----------
    file : str, path or list of them
        A table as `read_table` takes it, in one file or several, or "-" for standard input. Or
        a folder of images, as `read_images` takes it.
    target : str or list of str
        The columns to predict. Images and an svmlight file need none.
    hypothesis : "auto", "linear", "mlp", "cnn", "kernel" or a hypothesis, default="auto"
        "auto" tries "linear" and "mlp", and keeps the one that validates better on the training
        rows. For images it is "cnn".
    loss, regularizer, solver, effort, max_columns, refit : optional
        As in `Regressor` and `Classifier`.
    task : "auto", "regression" or "classification", default="auto"
        "auto" goes by the loss, and otherwise takes numbers with over two values as a quantity.
    balanced : bool, default=False
        Give each class the same total weight.
    threshold : float or Threshold, optional
        As in `Classifier`.
    drop, nominal, real, date, text, sequence : str or list of str, optional
        Columns to leave out, or to read as categories, numbers, dates, text or sequences.
    ordinal, splines, interactions, reference, holidays, max_levels, max_words, auto_text : optional
        As in `TableEncoder`.
    image_size : int or (height, width), optional
        The `size` of `read_images`.
    weight, exposure, offset : str, optional
        Columns that hold what `fit` takes as `sample_weight`, `exposure` and `offset`. They are no
        inputs, and the model remembers them.
    event, entry, strata : str, optional
        With an `event`, the target is a time, and these are the columns of `Survival.fit`. As
        there, `event={"status": 2}` names the value that marks an event.
    holdout : float or int, default=0.2
        The share or number of rows to score on. 0 skips the scoring.
    folds : int, optional
        Score on all rows instead, by cross-validation. With a `time`, back-test in this many
        windows of `holdout` rows.
    test : str, path or list of them, optional
        Score on this table instead, which is never trained on.
    group, time : str, optional
        A column by which whole groups, or the latest rows, are held out. The model remembers it.
        Rows whose errors persist along a date take that as their time, unless `time` is False.
    interval : float, default=0.9
        The coverage of the prediction intervals to measure. 0 gives a model without any.
    memory : str or int, optional
        A table that would need more bytes, by default "4GB", is streamed.
    n_jobs : int, optional
        The number of threads for fitting.
    random_state : int, default=0
        Fixes the result.
    output : str or path, optional
        Where to save the model.
    report, predictions, coefficients : str or path, optional
        Where to write an HTML page, a table of the scored rows, and a table of the weights.
    rating_table : str or path, optional
        Where to write the `rating_table` of all rows, for a loss with a log link.
    bands : int or dict, optional
        Those of that table.
    covariance, marginal_effects : str or path, optional
        Where to write a linear model's `coefficient_covariance` and `marginal_effects`.
    joint_test : str or list, optional
        Each entry is a column, or a list of them, for one `joint_test` of a linear model.
    robust : bool, optional
        As in `coefficient_table`, for all standard errors of weights and effects.
    verbose : bool or callable, default=False
        True prints what each column was taken to be, and each stage, above a progress bar. A
        function gets those lines.
    progress : callable, optional
        Is called with (done, planned or None, objective) as each solver runs.
    scheduler : str, optional
        The address of a Dask cluster to work on, whose workers can read the Parquet.
    **reading
        The options of `read_table`, such as `decimal` or `missing`. For images,
        `skip_unreadable` and `label_depth`.

    Returns
    -------
    Training
        With the `model`, its `evaluation`, and a `summary()`.

    Examples
    --------
    >>> training = fit_file("examples/penguins.csv", "species", hypothesis="linear")
    >>> training.evaluation.scores["accuracy"].value > 0.95, training.summary()["task"]
    (True, 'classification')
    """
    # The options form four groups: the estimator's, the columns', the scoring's and the outputs.
    arguments = {"regularizer": regularizer, "solver": solver, "max_columns": max_columns}
    arguments |= {"effort": effort, "refit": refit, "n_jobs": n_jobs, "random_state": random_state}
    arguments |= _given(loss=loss, threshold=threshold, verbose=progress)
    arguments |= {"class_weight": "balanced"} if balanced else {}
    task = stated_task(task, arguments, has_event=event is not None)
    log, file = announcer(verbose), as_source(file)

    columns = {"drop": drop, "nominal": nominal, "real": real, "text": text, "splines": splines}
    columns |= {"sequence": sequence}
    encoder = {role: as_list(names) for role, names in columns.items()}
    encoder |= _given(ordinal=dict(ordinal or {}), max_levels=max_levels, max_words=max_words)
    encoder |= _given(interactions=interactions, reference=reference, holidays=holidays)
    encoder |= _given(auto_text=auto_text)
    extras = _given(sample_weight=weight, exposure=exposure, offset=offset)
    event, event_value = split_event(event)
    extras |= (follow_up := _given(event=event, entry=entry, strata=strata))
    if follow_up and event is None:
        raise ValueError(
            f"{named(next(iter(follow_up)))} is for a survival model. Give {named('event')} too."
        )
    roles = Roles(as_list(target), as_list(date), encoder, group, time, extras, event_value)

    scoring = {"holdout": holdout, "folds": folds, "coverage": interval or None}
    reports = _given(report=report, predictions=predictions, coefficients=coefficients)
    reports |= _given(rating_table=rating_table)
    reports |= _given(covariance=covariance, marginal_effects=marginal_effects)
    tested = as_list(joint_test)
    check_options(robust=robust)
    paths = {name: Path(path) for name, path in _given(output=output, **reports).items()}
    with naming_file(file):
        are_images = images.are_images(file, are_expected=not roles.targets)
    _check_paths(paths, *(([], None) if are_images else (file, test)))
    if (report or predictions) and not (holdout or folds or test):
        raise ValueError("A report and predictions need rows to score on, and holdout is 0.")
    if rating_table and event is not None:
        raise ValueError(f"{named('rating_table')} does not apply. {SURVIVAL_HAS_NO_RATES}")
    if rating_table and resolve_loss(loss or "squared", "regression").link_name != "log":
        raise ValueError(f"{named('rating_table')} does not apply. {NEEDS_RATES}")
    if bands and not rating_table:
        raise ValueError(f"{named('bands')} is for {named('rating_table')}, so give that too.")
    if group is not None and time:
        raise ValueError("Hold out whole groups or the latest rows, not both.")

    with (
        shown(verbose),
        Streamer(memory, scheduler) as opener,
        naming_file(file),
        recorded_warnings() as notes,
    ):
        if are_images:
            stated = {
                "target": target,
                "date": date,
                "group": group,
                "time": time,
                "weight": weight,
            }
            images.refuse_options(
                **stated,
                **encoder,
                **follow_up,
                exposure=exposure,
                offset=offset,
                scheduler=scheduler,
            )
            rows = images.read_for_fitting(file, reading, image_size, memory)
            data = TrainingFile.of_images(rows, roles, task, loss, log)
            data = data if test is None else data.with_test_images(test, reading, memory)
        else:
            if image_size is not None:
                raise ValueError(f"{named('image_size')} is for images, and this is a table.")
            streamer = opener if opener.is_needed(file) else None
            in_memory = _given(time=time or None, joint_test=tested or None, event=event, **reports)
            _refuse_for_streams(streamer, in_memory)
            reader = TableReader(file, Options(**reading, **roles.for_reading()))
            data = TrainingFile.read(reader, roles, task, hypothesis, arguments, streamer, log)
            data = data if test is None else data.with_test(test, reading, streamer)
        if data.task == "regression" and not interval:
            arguments["intervals"] = False
        wants_terms = bool(splines or interactions or tested or {*reports} & {*OF_WEIGHTS})
        candidates = _candidates(hypothesis, arguments, data, wants_terms)
        # Reading has warned of pooling among all rows. Each fold would give other counts.
        with silenced(TruncationWarning):
            name, model, result = _train(candidates, data, scoring, log)
        training = Training(model, name, result, data, paths, notes, bands, robust, tested)
        training._write(file.name if isinstance(file, Path) and str(file) != "-" else None)
    return training


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _refuse_for_streams(streamer: Streamer | None, options: dict[str, Any]) -> None:
    if streamer and (refused := " and ".join(map(named, options))):
        raise ValueError(
            f"This table is streamed, and {refused} would need all its rows in memory. Leave "
            f"that out, or raise {named('memory')}."
        )


def _check_paths(paths: dict[str, Path], file: Files, test: Files | None) -> None:
    check_outputs(list(paths.values()), file, test)
    # As in `fit *.csv --test test.csv`. One file may be its own test, since that is no slip.
    if test and len(training := paths_in(file)) > 1 and training & paths_in(test):
        raise ValueError(f"The {named('test')} file is among the training files.")
    for name, path in paths.items():
        check_kind(path, OUTPUT_KINDS.get(name, "table"))


def _candidates(
    choice: Any, arguments: dict[str, Any], data: TrainingFile, wants_terms: bool
) -> dict[str, Candidate]:
    """Each has the automatic encoder for its hypothesis, with the file's roles."""

    def any_piece(what: str) -> bool:
        return any(getattr(piece, what, False) for piece in as_list(arguments["regularizer"]))

    is_linear = arguments["max_columns"] or arguments["refit"] or arguments["solver"] == "normal"
    network = "cnn" if data.image_shape else "mlp"
    if choice != "auto" or any_piece("needs_network"):
        hypotheses = [network if choice == "auto" else choice]
    else:
        is_linear = is_linear or wants_terms or any_piece("needs_linear_model")
        hypotheses = (
            ["linear"] if is_linear else [network] if data.image_shape else ["linear", "mlp"]
        )
    task: Any = data.task
    arguments = {"loss": USUAL_LOSSES[task]} | arguments
    shared, candidates = any_piece("needs_shared_scale"), {}
    for hypothesis in hypotheses:
        spec = Spec(task, hypothesis, **arguments)
        if hypothesis != "mlp" and "mlp" in hypotheses:
            spec = replace(spec, effort=1)
        resolved, regularized = resolve_hypothesis(spec), is_regularized(spec)
        encoder = resolve_encoder(spec, resolved, regularized=regularized, images=shared)
        # Sparse rows have no encoding.
        encoder = encoder if data.summary.encoding or data.image_shape else None
        encoder = encoder and replace(encoder, **data.roles.encoder)
        name = getattr(hypothesis, "name", str(hypothesis))
        candidates[name] = Candidate(replace(spec, encoder=encoder))
    return candidates


def _train(
    candidates: dict[str, Candidate], data: TrainingFile, scoring: dict[str, Any], log: Announcer
) -> tuple[str, Model, Evaluation | None]:
    start, result, rows = perf_counter(), None, data.describe_rows()
    seed: Any = next(iter(candidates.values())).spec.random_state
    conventions = data.trained.conventions
    # Each fold goes through the same stages, which are logged once.
    announce = cache(lambda stage: log(f"{stage}."))
    if scoring["holdout"] or scoring["folds"] or data.test:
        options = scoring | data.roles.for_fitting()
        options["test"] = data.test.pair if data.test else None
        result = evaluate(
            candidates, *data.rows.pair, random_state=seed, verbose=announce, **options
        )
        scored = _with_conventions(as_model(result.model), conventions)
        result = replace(result, model=candidates[result.chosen].with_model(scored))
        announce(f"Fitting {result.chosen} on {rows}")
        name, model = result.chosen, as_model(result.refit())
    else:
        dataset = data.dataset(seed)
        choice = choose({name: one.spec for name, one in candidates.items()}, dataset, announce)
        if choice.is_partial:
            announce(f"Fitting {choice.best} on all rows")
        name = choice.best
        model = as_model(choice.refit(dataset) if choice.is_partial else choice.model)
    if model.is_pending:
        announce("Calibrating its intervals")
    spec = replace(model.spec, verbose=False)
    model = _with_conventions(replace(model, spec=spec, calibration=model.intervals), conventions)
    log(f"Fitted {name} on {rows}: {model.result.status}, after {perf_counter() - start:.1f} s.")
    return name, model, result


def _with_conventions(model: Model, conventions: Mapping[str, Any]) -> Model:
    encoding = model.encoding.with_conventions(conventions)
    return replace(model, encoding=encoding, conventions=conventions)
