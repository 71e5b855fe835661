"""Reads a piece from its short form, such as `l2:0.01` or `adam:learning_rate=0.01,epochs=50`."""

import csv
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import minrisk as mr
from minrisk.io.tables.options import as_list
from minrisk.losses import LOSSES
from minrisk.regularizers import REGULARIZERS

Builders = Mapping[str, Callable[..., Any]]
CONSTANTS = {"true": True, "false": False, "none": None}
NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
LIMITS = re.compile(rf"(?:({NUMBER})\s*<=)?\s*(.+?)\s*(?:(<=|>=|=)\s*({NUMBER}))?")
BEFORE_A_NAME = rf"(?:increasing|decreasing|exclude)=|(?:factors|center)\.|{NUMBER}\s*<=\s*"
QUOTING = """A name that holds a comma goes in double quotes, as in 'ordinal:"No, never",Yes'."""


def split_list(text: str, separator: str = ",") -> list[str]:
    """The items of a list, which are quoted as the cells of a CSV row are."""
    # CSV takes a quotation mark only at the start of a cell, so key="a,b" becomes "key=a,b".
    text = re.sub(rf'(?i)({BEFORE_A_NAME})"', r'"\1', text)
    rows = csv.reader(text.splitlines(keepends=True), delimiter=separator, skipinitialspace=True)
    return [item.strip() for row in rows for item in row]


@contextmanager
def advice_on_commas(options: Mapping[str, Any]) -> Iterator[None]:
    """Say how to quote, if an error is about a list that may have been split within a name."""
    try:
        yield
    except ValueError as error:
        message, names = (
            str(error),
            ("loss", "regularizer", "ordinal", "interactions", "joint_test"),
        )
        texts = [text for name in names for text in as_list(options.get(name)) if "," in text]
        cited = [name for _, name in re.findall(r"""(?<!\w)(['"])(.+?)\1(?!\w)""", message)]
        words = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in cited]
        if any(text in message or any(re.search(word, text) for word in words) for text in texts):
            error.args = (f"{message} {QUOTING}",)
        raise


def parse_hypothesis(text: str) -> Any:
    def mlp(*hidden: int, activation: str = "relu") -> Any:
        return mr.MLP(hidden or mr.MLP().hidden, activation)

    builders: Builders = {"linear": mr.Linear, "mlp": mlp, "kernel": mr.Kernel}
    return _parse("--hypothesis", text, builders, ("auto", "linear", "mlp", "cnn", "kernel"))


def parse_loss(text: str) -> Any:
    def quantile(*levels: float, q: float = 0.5) -> Any:
        return mr.Quantile(list(levels) if len(levels) > 1 else levels[0] if levels else q)

    name, colon, rest = text.partition(":")
    if colon and name.lower().strip() == mr.Ordinal.name:
        return mr.Ordinal(split_list(rest))
    return _parse("--loss", text, {**LOSSES, "quantile": quantile}) if colon else text.lower()


def parse_regularizers(texts: list[str]) -> Any:
    """One piece, or a list of several. Functions have no short form."""

    def image_shift(pixels: int = 1, share: float = 0.5, fill: Any = 0.0) -> Any:
        return mr.ImageShift(pixels=pixels, share=share, fill=fill)

    def image_flip(direction: str = "horizontal") -> Any:
        return mr.ImageFlip(direction=direction)

    kinds: dict[str, Any] = {n: k for n, k in sorted(REGULARIZERS.items()) if k is not mr.Augment}
    kinds |= {"image_shift": image_shift, "image_flip": image_flip}
    pieces = []
    for text in texts:
        name = text.partition(":")[0].strip().lower()
        if name == mr.Bounds.name and ":" in text:
            pieces += _parse_bounds(text)
        elif name == mr.Monotone.name:
            pieces.append(_parse_monotone(text))
        else:
            pieces.append(_parse("--regularizer", text, {"none": lambda: None, **kinds}, ("auto",)))
    if len(pieces) > 1 and (None in pieces or "auto" in pieces):
        raise ValueError("--regularizer auto and none cannot be combined with others.")
    return pieces if len(pieces) > 1 else pieces[0]


def _parse_monotone(text: str) -> Any:
    """In `monotone:increasing=a,b,decreasing=c`, a direction holds until the next."""
    columns: dict[str, list[str]] = {"increasing": [], "decreasing": []}
    direction = ""
    for item in split_list(text.partition(":")[2]) or [""]:
        key, equals, rest = item.partition("=")
        if equals and key.strip().lower() in columns:
            direction, item = key.strip().lower(), rest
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
    for item in filter(None, split_list(text.partition(":")[2])):
        if re.fullmatch(rf"(lower|upper)\s*=.*|{NUMBER}|none", item, re.IGNORECASE):
            arguments.append(item)
            continue
        match = LIMITS.fullmatch(item)
        if not (match and (match[1] or match[3])) or (match[1] and match[3] in (">=", "=")):
            raise ValueError(
                f"--regularizer {text}: write lower=0, upper=1, or limits on a column such as "
                "age>=0, age<=1, 0<=age<=1 or age=1, in quotes."
            )
        minimum, column, sign, number = match.groups()
        if minimum or sign in (">=", "="):
            lower[column] = float(minimum or number)
        if sign in ("<=", "="):
            upper[column] = float(number)
    uniform = _parse("--regularizer", f"bounds:{','.join(arguments)}", {"bounds": mr.Bounds})
    if (lower and uniform.lower is not None) or (upper and uniform.upper is not None):
        return [uniform, mr.Bounds(lower or None, upper or None)]
    return [mr.Bounds(lower or uniform.lower, upper or uniform.upper)]


def parse_solver(text: str) -> Any:
    solvers = {"gd": mr.GD, "sgd": mr.SGD, "adam": mr.Adam}
    return _parse("--solver", text, solvers, ("auto", "normal"))


def _parse(flag: str, text: str, builders: Builders, names: tuple[str, ...] = ()) -> Any:
    """One of `names` stays a name. Otherwise its builder gets the arguments after the colon."""
    name, colon, rest = text.partition(":")
    if (name := name.strip().lower()) in names and not colon:
        return name
    if name not in builders:
        choices = ", ".join(dict.fromkeys([*names, *builders]))
        raise ValueError(f"{flag} {text}: choose from {choices}.")
    positional, named, by_column = [], {}, defaultdict[str, dict[str, Any]](dict)
    for item in filter(None, split_list(rest)):
        key, _, value = map(str.strip, item.rpartition("="))
        argument, dot, column = key.partition(".")
        if dot and argument in ("factors", "center"):
            by_column[argument][column] = _value(value)
        elif key:
            named[key.lower().replace("-", "_")] = _value(value)
        else:
            positional.append(_value(value))
    try:
        piece = builders[name](*positional, **named, **by_column)
    except TypeError:
        known = ", ".join(inspect.signature(builders[name]).parameters) or "no arguments"
        raise ValueError(f"{flag} {text}: {name} takes {known}.") from None
    if piece is not None:
        piece.validate()
    return piece


def _value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return CONSTANTS.get(text.lower(), text.lower())


def parse_size(text: str) -> list[int]:
    if not re.fullmatch(r"\s*[1-9][0-9]*\s*([x×,]\s*[1-9][0-9]*\s*)?", text.lower()):
        raise ValueError(
            f"--image-size {text}: give pixels, as in 32, or 48x64 with the height first."
        )
    return list(map(int, re.findall("[0-9]+", text)))


def parse_orders(texts: list[str]) -> dict[str, list[str]]:
    pairs = _assignments("--ordinal", texts, "levels, as in size=small,medium,large")
    return {column: split_list(levels) for column, levels in pairs.items()}


def parse_bands(texts: list[str]) -> dict[str, list[str]]:
    pairs = _assignments("--bands", texts, "edges, as in age=25,40,65")
    return {column: split_list(edges) for column, edges in pairs.items()}


def parse_pair(text: str) -> tuple[str, ...]:
    pair = split_list(text, ":" if re.sub('".*?"', "", text).count(":") == 1 else ",")
    if len(pair) != 2:
        raise ValueError(f"--interaction {text}: name two columns, as in age:sex or age,sex.")
    return tuple(pair)


def _assignments(flag: str, texts: list[str], advice: str) -> dict[str, str]:
    if malformed := [text for text in texts if "=" not in text]:
        raise ValueError(f"{flag} {malformed[0]}: give the {advice}.")
    return dict(text.split("=", 1) for text in texts)


def parse_options(options: dict[str, Any], decision: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `fit_file`. The options for the `decision` make one `Threshold`."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "hypothesis": parse_hypothesis,
        "loss": parse_loss,
        "regularizer": parse_regularizers,
        "solver": parse_solver,
        "ordinal": parse_orders,
        "bands": parse_bands,
        "image_size": parse_size,
        "interactions": lambda texts: list(map(parse_pair, texts)),
        "joint_test": lambda texts: list(map(split_list, texts)),
        "reference": lambda texts: _assignments("--reference", texts, "level, as in arm=placebo"),
    }
    parsed = {name: parse(options[name]) for name, parse in parsers.items() if name in options}
    if decision:
        parsed["threshold"] = mr.Threshold(decision.pop("threshold", None), **decision)
        parsed["threshold"].validate()
    return options | parsed
