"""Reads a piece from its short form, such as `l2:0.01` or `adam:learning_rate=0.01,epochs=50`."""

import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import minrisk as mr
from minrisk.losses import LOSSES
from minrisk.regularizers import REGULARIZERS
from minrisk.regularizers.augmentation import ImageAugmentation

THRESHOLD = "threshold false_positive_rate false_positive_cost false_negative_cost positive"
WORDS = {"true": True, "false": False, "none": None}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LIMITS = re.compile(rf"(?:({NUMBER})\s*<=)?\s*(.+?)\s*(?:(<=|>=|=)\s*({NUMBER}))?")


def parse_hypothesis(text: str) -> Any:
    def mlp(*hidden: int, activation: str = "relu") -> Any:
        return mr.MLP(hidden or mr.MLP().hidden, activation)

    return _parse(
        "--hypothesis", text, {"linear": mr.Linear, "mlp": mlp}, ("auto", "linear", "mlp")
    )


def parse_loss(text: str) -> Any:
    def quantile(*levels: float, q: float = 0.5) -> Any:
        return mr.Quantile(list(levels) if len(levels) > 1 else levels[0] if levels else q)

    name, colon, rest = text.partition(":")
    if colon and name.lower().strip() == mr.Ordinal.name:
        return mr.Ordinal([level.strip() for level in rest.split(",")])
    return _parse("--loss", text, {**LOSSES, "quantile": quantile}, ()) if colon else text.lower()


def parse_regularizers(texts: list[str]) -> Any:
    """One piece, or a list of several. Images and functions have no short form."""
    kinds = {
        name: kind
        for name, kind in sorted(REGULARIZERS.items())
        if not issubclass(kind, ImageAugmentation | mr.Augment)
    }
    pieces = []
    for text in texts:
        if text.lower().lstrip().startswith(f"{mr.Bounds.name}:"):
            pieces += _parse_bounds(text)
        elif text.lower().lstrip().startswith(mr.Monotone.name):
            pieces.append(_parse_monotone(text))
        else:
            pieces.append(_parse_with_columns(text, {"none": lambda: None, **kinds}))
    if len(pieces) > 1 and (None in pieces or "auto" in pieces):
        raise ValueError("--regularizer auto and none cannot be combined with others.")
    return pieces if len(pieces) > 1 else pieces[0]


def _parse_with_columns(text: str, kinds: Mapping[str, Callable[..., Any]]) -> Any:
    """Items such as `factors.Age=0.5` keep their column's spelling."""
    name, colon, rest = text.partition(":")
    by_column, others = defaultdict[str, dict[str, Any]](dict), []
    for item in rest.split(","):
        if found := re.fullmatch(r"\s*(factors|center)\.(.+)=(.*)", item):
            by_column[found[1]][found[2].strip()] = _value(found[3])
        else:
            others.append(item)
    piece = _parse("--regularizer", f"{name}{colon}{','.join(others)}", kinds, ("auto",))
    if by_column:
        if piece is None:
            raise ValueError(f"--regularizer {text}: none takes no arguments.")
        piece.set_params(**by_column).validate()
    return piece


def _parse_monotone(text: str) -> Any:
    """In `monotone:increasing=a,b,decreasing=c`, a direction holds until the next."""
    columns: dict[str, list[str]] = {"increasing": [], "decreasing": []}
    direction = ""
    for item in text.partition(":")[2].split(","):
        way, equals, rest = item.partition("=")
        if equals and way.strip().lower() in columns:
            direction, item = way.strip().lower(), rest
        if not (direction and item.strip()):
            raise ValueError(
                f"--regularizer {text}: name the columns, as in "
                "monotone:increasing=age,power,decreasing=bonus."
            )
        columns[direction].append(item.strip())
    return mr.Monotone(**columns)


def _parse_bounds(text: str) -> list[Any]:
    """Beside its arguments, `bounds:` takes limits on columns, as in `Age>=0,1<=dose<=2,size=3`."""
    arguments: list[str] = []
    lower: dict[str | int, float] = {}
    upper = lower.copy()
    for item in filter(None, map(str.strip, text.partition(":")[2].split(","))):
        if re.fullmatch(rf"(lower|upper)\s*=.*|{NUMBER}|none", item, re.IGNORECASE):
            arguments.append(item)
            continue
        found = LIMITS.fullmatch(item)
        if not (found and (found[1] or found[3])) or (found[1] and found[3] in (">=", "=")):
            raise ValueError(
                f"--regularizer {text}: write lower=0, upper=1, or limits on a column such as "
                "age>=0, age<=1, 0<=age<=1 or age=1, in quotes."
            )
        least, column, sign, number = found.groups()
        if least or sign in (">=", "="):
            lower[column] = float(least or number)
        if sign in ("<=", "="):
            upper[column] = float(number)
    whole = _parse("--regularizer", f"bounds:{','.join(arguments)}", {"bounds": mr.Bounds}, ())
    if (lower and whole.lower is not None) or (upper and whole.upper is not None):
        return [whole, mr.Bounds(lower or None, upper or None)]
    return [mr.Bounds(lower or whole.lower, upper or whole.upper)]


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
        with suppress(ValueError):
            return number(text)
    return WORDS.get(text, text)


def parse_orders(texts: list[str]) -> dict[str, list[str]]:
    orders = {}
    for text in texts:
        name, equals, levels = text.partition("=")
        if not equals:
            raise ValueError(
                f"--ordinal {text}: give the levels too, as in size=small,medium,large."
            )
        orders[name] = [level.strip() for level in levels.split(",")]
    return orders


def parse_pairs(texts: list[str]) -> list[tuple[str, ...]]:
    pairs = [
        tuple(map(str.strip, text.split(":" if text.count(":") == 1 else ","))) for text in texts
    ]
    for text, pair in zip(texts, pairs, strict=True):
        if len(pair) != 2:
            raise ValueError(f"--interaction {text}: name two columns, as in age:sex or age,sex.")
    return pairs


def parse_references(texts: list[str]) -> dict[str, str]:
    if lone := [text for text in texts if "=" not in text]:
        raise ValueError(f"--reference {lone[0]}: give the level too, as in arm=placebo.")
    return dict(text.split("=", 1) for text in texts)


def as_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """Those of `fit_file`. An option that was not given leaves it its default."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "hypothesis": parse_hypothesis,
        "loss": parse_loss,
        "regularizer": parse_regularizers,
        "solver": parse_solver,
        "task": str,
        "ordinal": parse_orders,
        "interactions": parse_pairs,
        "reference": parse_references,
    }
    given = {name: value for name, value in options.items() if value not in (None, [])}
    given |= {name: parse(given[name]) for name, parse in parsers.items() if name in given}
    if stated := {name: given.pop(name) for name in THRESHOLD.split() if name in given}:
        given["threshold"] = mr.Threshold(stated.pop("threshold", None), **stated)
        given["threshold"].validate()
    return given
