"""The encoding of a model's columns, as ONNX nodes."""

from collections.abc import Callable, Collection
from functools import partial
from string import ascii_lowercase, ascii_uppercase
from typing import Any, TypeAlias

import numpy as np

from minrisk.io.onnx.dates import days_of, seasonal_terms
from minrisk.io.onnx.graph import Graph
from minrisk.io.onnx.sequences import letter_indicators
from minrisk.runtime.errors import listing, option
from minrisk.tables.encoding import Encoding, categorical
from minrisk.tables.encoding.columns import CATEGORICAL, LEFT_OUT, NUMERIC, Column
from minrisk.tables.encoding.description import encoder_option
from minrisk.tables.encoding.pixels import PixelColumns
from minrisk.tables.encoding.splines import Spline
from minrisk.tables.frames.matching import Inputs, find_columns
from minrisk.tables.parsing.categories import GAP_WORDS, TRUTH, is_plain_number
from minrisk.tables.parsing.equivalence import value_key

MATRIX = "X"
LOWER_CASE = str.maketrans(ascii_uppercase, ascii_lowercase)
# No level has this number.
ABSENT = -100
# Gives a number for each of some labels, and a last one for any other label.
Numbering: TypeAlias = Callable[[Column, list[str]], list[int]]


def columns_of(encoding: Encoding, spare: Collection[str]) -> list[Column]:
    """Refuses those that ONNX has no operators for, unless they are `spare`, and have no weight."""
    if encoding.columns is None:
        return [Column(name, "real", fill=np.nan) for name in encoding.inputs.labels]
    columns = list(encoding.columns)
    if texts := [column for column in columns if column.vocabulary and column.name not in spare]:
        raise ValueError(_why_no_text(texts, encoding))
    if any(not column.name for column in columns if column.kind not in LEFT_OUT):
        raise ValueError("Cannot export a column whose name is empty.")
    return columns


def _why_no_text(texts: list[Column], encoding: Encoding) -> str:
    stated = find_columns(encoding.options and encoding.options.text, encoding.inputs.labels)
    named = [one.name for one in texts if encoding.inputs.labels.index(one.name) in stated]
    steps = [f"without {option('text', named)}"] * bool(named)
    return (
        f"Cannot export {listing(one.name for one in texts)}: ONNX has no standard operators that "
        "make the terms of a text, or a bag of words. For a model that it can carry, fit "
        f"{' and '.join([*steps, 'with ' + encoder_option('auto_text', False)])}. That keeps "
        "categories, and leaves out free text."
    )


def encoded_pixels(graph: Graph, pixels: PixelColumns, trained: Inputs, *, scaled: bool) -> str:
    """Add the input of images, which are all encoded alike, and return them as flat rows."""
    shape = trained.image_shape if trained.image_shape and not trained.is_flat else (pixels.width,)
    images = graph.input(MATRIX, np.float64 if trained.is_double else np.float32, *shape)
    rows = graph.float64(graph("Flatten", images))
    return graph("Div", graph("Sub", rows, pixels.center), pixels.scale) if scaled else rows


def encoded(
    graph: Graph,
    columns: list[Column],
    numbered: tuple[int, ...],
    spare: Collection[str],
    trained: Inputs,
    *,
    scaled: bool,
) -> str:
    """Add the inputs, and return the encoded matrix, which ends with the `numbered` categories.

    The columns that are `spare` have no weight, so any numbers do for them.
    """
    used = (j for j, column in enumerate(columns) if column.kind not in LEFT_OUT)
    types = {j: np.float64 if columns[j].kind in NUMERIC else object for j in used}
    numeric = [j for j in types if columns[j].kind in NUMERIC and columns[j].name not in spare]
    labelled = [j for j in types if columns[j].kind in CATEGORICAL and columns[j].name not in spare]
    levels = (level for j in labelled for level in columns[j].known)
    dates = [j for j in numeric if columns[j].kind == "date"]
    strings = [j for j in types if columns[j].positions and columns[j].name not in spare]
    has_strings = any(column.positions or column.vocabulary for column in columns)
    if trained.names is not None or dates or has_strings or not all(map(is_plain_number, levels)):
        needed = sorted(numeric + labelled + strings)
        inputs = {j: graph.input(columns[j].name, types[j], 1) for j in needed}
        for j in sorted(types.keys() - inputs.keys()):
            graph.spare_input(columns[j].name, types[j])
        inputs |= {j: days_of(graph, inputs[j], columns[j]) for j in dates}
        numbers = graph("Concat", *(inputs[j] for j in numeric), axis=1) if numeric else ""
        read: Callable[[Graph, str, Column, Numbering], str] = _read_text
    else:
        dtype = np.float64 if trained.is_double else np.float32
        matrix = graph.float64(graph.input(MATRIX, dtype, len(columns)))
        are_all = len(numeric) == len(columns)
        numbers = matrix if are_all else graph.columns(matrix, numeric)
        inputs = {j: graph.columns(matrix, [j]) for j in labelled}
        read = partial(_read_codes, is_double=trained.is_double)

    # Like columns are encoded together, and each block's place is noted to restore the order.
    starts = np.cumsum([0, *(column.width for column in columns)])
    blocks, places = [], []
    if numeric:
        blocks.append(_standardised(graph, numbers, [columns[j] for j in numeric], scaled))
        places += starts[numeric].tolist()
    if marked := [k for k, j in enumerate(numeric) if columns[j].has_missing]:
        blocks.append(graph.float64(graph("IsNaN", graph.columns(numbers, marked))))
        places += [starts[numeric[k]] + 1 for k in marked]
    for k, j in enumerate(numeric):
        if spline := columns[j].spline:
            blocks.append(_spline_terms(graph, graph.columns(numbers, [k]), spline))
            places += range(first := starts[j] + 1 + columns[j].has_missing, first + spline.terms)
        if seasonal := columns[j].seasonal:
            blocks.append(seasonal_terms(graph, inputs[j], columns[j]))
            places += range(starts[j + 1] - len(seasonal), starts[j + 1])
    for j in labelled:
        if columns[j].outputs:
            position = read(graph, inputs[j], columns[j], _located)
            blocks.append(_indicators(graph, position, columns[j]))
            places += range(starts[j], starts[j + 1])
    for j in strings:
        blocks.append(letter_indicators(graph, inputs[j], columns[j]))
        places += range(starts[j], starts[j + 1])
    blocks += [graph.float64(read(graph, inputs[j], columns[j], _numbered)) for j in numbered]
    places += range(starts[-1], starts[-1] + len(numbered))
    if len(blocks) == 1 and not spare:
        return blocks[0]
    order = np.zeros(starts[-1] + len(numbered), np.int64)
    order[places] = np.arange(len(places))
    return graph.columns(graph("Concat", *blocks, axis=1), order)


def _standardised(graph: Graph, numbers: str, columns: list[Column], scaled: bool) -> str:
    fill, center, scale = np.transpose([(c.fill, c.center, c.scale) for c in columns])
    filled = graph("Where", graph("IsNaN", numbers), fill, numbers)
    return graph("Div", graph("Sub", filled, center), scale) if scaled else filled


def _spline_terms(graph: Graph, values: str, spline: Spline) -> str:
    knots, mix = np.array(spline.knots), np.array(spline.mix)
    span = knots[-1] - knots[0]
    place = graph("Div", graph("Sub", values, knots[0]), span)
    beyond = graph("Max", graph("Sub", place, 1.0), 0.0)
    past = graph("Sub", graph("Min", place, 1.0), (knots[:-1] - knots[0]) / span)
    cubics = graph("Pow", graph("Max", past, 0.0), 3.0)
    terms = graph("Gemm", graph("Concat", place, beyond, cubics, axis=1), mix[1:], mix[0])
    return graph("Where", graph("IsNaN", values), 0.0, terms)


def _located(column: Column, labels: list[str]) -> list[int]:
    pooled = len(column.levels) - column.reference
    return [*categorical.places_of(column, labels).tolist(), pooled if column.unlisted else -1]


def _numbered(column: Column, labels: list[str]) -> list[int]:
    return [*map(int, categorical.number_levels(column, labels)[:-1]), 0]


def _read_text(graph: Graph, cells: str, column: Column, numbering: Numbering) -> str:
    """A cell is looked up as it is, and failing that in lower case and without padding.

    Only the letters A to Z are sure to be lowered, so the usual spellings of the others are listed.
    """
    known = [*column.known, *map(value_key, column.known if column.by_value else ())]
    words = [*known, *GAP_WORDS, *TRUTH, *(f"{level}.0" for level in known if level.isdigit())]
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    labels = list(dict.fromkeys(["NaN", *(case(word) for word in words for case in cases)]))
    plain = {label: label.strip(" ").translate(LOWER_CASE) for label in labels}
    # With padding, a label is matched as a spelling that training did not have.
    *numbers, new = numbering(column, [f"\t{label}" for label in plain.values()])
    loose = dict(zip(plain.values(), numbers, strict=True))
    found = _looked_up(graph, graph.normalised(cells), loose, new)
    exact = zip(labels, numbering(column, labels), strict=False)
    if apart := {label: number for label, number in exact if number != loose[plain[label]]}:
        own = _looked_up(graph, cells, apart, ABSENT)
        found = graph("Where", graph("Equal", own, np.int64(ABSENT)), found, own)
    return found


def _looked_up(
    graph: Graph, cells: str, numbers: dict[Any, int], default: int, blank: Any = ""
) -> str:
    """A key that has the default is left out, so that no level is named without need."""
    kept = {key: number for key, number in numbers.items() if number != default}
    # The operator needs a key.
    kept = kept or {blank: default}
    kind = {str: "strings", int: "int64s", float: "floats"}[type(blank)]
    pairs = {f"keys_{kind}": list(kept), "values_int64s": list(kept.values())}
    return graph("LabelEncoder", cells, **pairs, default_int64=default)


def _read_codes(
    graph: Graph, cells: str, column: Column, numbering: Numbering, *, is_double: bool
) -> str:
    """ONNX looks up whole numbers and float32, but not float64."""
    *numbers, gap, new = numbering(column, [*column.known, ""])
    codes = np.array(column.known, dtype=np.float64)
    are_whole = is_double and not (codes % 1).any() and (np.abs(codes) < 2**63).all()
    keys = codes.astype(np.int64 if are_whole else np.float32).tolist()
    if len(set(keys)) < len(keys):
        raise ValueError(f"Cannot export {column.name!r}: its codes cannot be told apart.")
    read = graph.int64(cells) if are_whole else graph.float32(cells)
    by_key = dict(zip(keys, numbers, strict=True))
    found = _looked_up(graph, read, by_key, new, 0 if are_whole else 0.0)
    if are_whole:
        found = graph("Where", graph("Equal", graph.float64(read), cells), found, np.int64(new))
    return graph("Where", graph("IsNaN", cells), np.int64(gap), found)


def _indicators(graph: Graph, position: str, column: Column) -> str:
    """Each output is 1 over a range of positions: its own, and in a thermometer the higher ones."""
    lowest = np.arange(len(column.outputs), dtype=np.int64)
    highest = lowest.copy()
    if column.kind == "ordinal":
        levels = len(column.levels) - column.reference
        highest[:levels] = levels - 1
    within = graph("GreaterOrEqual", position, lowest), graph("LessOrEqual", position, highest)
    return graph.float64(graph("And", *within))
