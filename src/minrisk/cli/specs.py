"""Reads a piece from its short form, such as `l2:0.01` or `adam:learning_rate=0.01,epochs=50`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import minrisk as mr
from minrisk.cli.fit_options import Deciding, Pieces, Roles
from minrisk.losses import LOSSES
from minrisk.regularizers import REGULARIZERS
from minrisk.regularizers.augmentation import ImageAugmentation

WORDS = {"true": True, "false": False, "none": None}


def parse_hypothesis(text: str) -> Any:
    def mlp(*hidden: int, activation: str = "relu") -> Any:
        return mr.MLP(hidden or mr.MLP().hidden, activation)

    return _parse("--hypothesis", text, {"linear": mr.Linear, "mlp": mlp}, ("linear", "mlp"))


def parse_loss(text: str) -> Any:
    if ":" not in text:
        return text.lower()
    return _parse("--loss", text, LOSSES, ())


def parse_regularizers(texts: list[str]) -> Any:
    """One piece, or a list of several. Images and functions have no short form."""
    kinds = {
        name: kind
        for name, kind in sorted(REGULARIZERS.items())
        if not issubclass(kind, ImageAugmentation | mr.Augment)
    }
    pieces = [
        _parse("--regularizer", text, {"none": lambda: None, **kinds}, ("auto",)) for text in texts
    ]
    if len(pieces) > 1 and (None in pieces or "auto" in pieces):
        raise ValueError("--regularizer auto and none cannot be combined with others.")
    return pieces if len(pieces) > 1 else pieces[0]


def parse_solver(text: str) -> Any:
    solvers = {"gd": mr.GD, "sgd": mr.SGD, "adam": mr.Adam}
    return _parse("--solver", text, solvers, ("auto", "normal"))


def _parse(
    option: str, text: str, builders: Mapping[str, Callable[..., Any]], names: tuple[str, ...]
) -> Any:
    """One of `names` stays a name. Otherwise its builder gets the arguments after the colon."""
    name, colon, rest = text.lower().replace(" ", "").partition(":")
    if name in names and not colon:
        return name
    if name not in builders:
        choices = ", ".join(dict.fromkeys([*names, *builders]))
        raise ValueError(f"{option} {text}: choose from {choices}.")
    pairs = [item.rpartition("=") for item in rest.split(",") if item]
    positional = [_value(value) for key, _, value in pairs if not key]
    named = {key.replace("-", "_"): _value(value) for key, _, value in pairs if key}
    try:
        piece = builders[name](*positional, **named)
    except TypeError:
        known = ", ".join(inspect.signature(builders[name]).parameters) or "no arguments"
        raise ValueError(f"{option} {text}: {name} takes {known}.") from None
    if piece is not None:
        piece.validate()
    return piece


def _value(text: str) -> Any:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return WORDS.get(text, text)


def parse_pieces(pieces: Pieces) -> dict[str, Any]:
    """As arguments of `fit_file`."""
    is_automatic = pieces.hypothesis.lower() == "auto"
    return {
        "hypothesis": "auto" if is_automatic else parse_hypothesis(pieces.hypothesis),
        "loss": None if pieces.loss is None else parse_loss(pieces.loss),
        "regularizer": parse_regularizers(pieces.regularizer or ["auto"]),
        "solver": parse_solver(pieces.solver),
        "task": pieces.task.value,
        "random_state": pieces.seed,
        "n_jobs": pieces.jobs,
        **{name: getattr(pieces, name) for name in ("max_columns", "refit", "balanced")},
    }


def parse_roles(roles: Roles) -> dict[str, Any]:
    """As arguments of `fit_file`."""
    given, orders = dict(vars(roles)), {}
    for text in roles.ordinal or []:
        name, equals, levels = text.partition("=")
        if not equals:
            raise ValueError(
                f"--ordinal {text}: give the levels too, as in size=small,medium,large."
            )
        orders[name] = [level.strip() for level in levels.split(",")]
    splines = given.pop("spline")
    return given | {"ordinal": orders, "splines": splines}


def parse_threshold(deciding: Deciding) -> "mr.Threshold | None":
    given = dict(vars(deciding))
    if all(value is None for value in given.values()):
        return None
    threshold = mr.Threshold(given.pop("threshold"), **given)
    threshold.validate()
    return threshold
