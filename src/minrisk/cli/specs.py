"""Reads a piece from its short form, such as `l2:0.01` or `adam:learning_rate=0.01,epochs=50`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import minrisk as mr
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
