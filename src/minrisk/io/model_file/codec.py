"""Turns a model into JSON and numeric arrays, and back. Only what the schema lists is built."""

import datetime
import math
from collections.abc import KeysView, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from minrisk.io.model_file.filled import Filled
from minrisk.io.model_file.schema import PIECES, RECORDS, Record
from minrisk.losses import Loss
from minrisk.losses.base import FunctionLoss, have_one_link
from minrisk.piece import Omitted
from minrisk.regularizers import Regularizer
from minrisk.runtime.arrays import Array
from minrisk.solvers.base import Solver

_RECORD_NAMES = {record.kind: name for name, record in RECORDS.items()}
_PIECE_NAMES = {kind: name for name, kind in PIECES.items()}


def encode(value: Any, place: str, tensors: dict[str, Array]) -> Any:
    """Plain values stay as they are, and any other becomes an object with a tag.

    Numeric arrays go into `tensors`, under the name of their place in the model.
    """

    def each(items: Any) -> list[Any]:
        return [encode(item, f"{place}.{i}", tensors) for i, item in enumerate(items)]

    def named(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(item, f"{place}.{name}", tensors) for name, item in items.items()}

    if isinstance(value, list | dict) and callable(value):
        value = _placeholder(value)  # such as a callback that collects steps in itself
    elif isinstance(value, np.generic):
        value = value.item()
    elif not isinstance(value, np.ndarray) and hasattr(value, "to_list"):
        value = value.to_list()
    match value:
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | range() | set() | frozenset() | KeysView():
            return each(value)
        case tuple():
            return {"tuple": each(value)}
        case dict():
            return {"dict": each(map(list, value.items()))}
        case datetime.date():
            kind = "datetime" if isinstance(value, datetime.datetime) else "date"
            return {kind: value.isoformat()}
        case np.ndarray() if value.dtype.kind in "biuf":
            if filled := Filled.of(value):
                return {"filled": each(filled), "shape": each(value.shape)}
            tensors[place] = np.ascontiguousarray(value)
            return {"tensor": place}
        case sparse.csr_array():
            return {
                "csr": each([value.data, value.indices, value.indptr]),
                "shape": each(value.shape),
            }
        case np.ndarray() if value.ndim == 1:
            stored = {"m": np.int64, "M": str, "S": str}.get(value.dtype.kind, object)
            dtype = "|O" if value.dtype.kind == "T" else value.dtype.str
            return {"array": each(value.astype(stored)), "dtype": dtype}
    if name := _RECORD_NAMES.get(type(value)):
        return {"record": name, **named(_entries(value, RECORDS[name]))}
    if name := _PIECE_NAMES.get(type(value)):
        return {"piece": name, "arguments": named(value.get_params(deep=False))}
    if (replacement := _placeholder(value)) is not None and ".labels" not in place:
        return encode(replacement, place, tensors)
    raise TypeError(
        f"Cannot save {place.replace('.specification', '')}, which is a {type(value).__name__}. A "
        "model file holds no code, so what prediction needs must be minrisk's own pieces, "
        "numbers, text or dates."
    )


def decode(value: Any, tensors: Mapping[str, Array]) -> Any:
    def each(items: list[Any]) -> list[Any]:
        return [decode(item, tensors) for item in items]

    match value:
        case list():
            return each(value)
        case {"record": name, **entries}:
            record, built = RECORDS[name], {k: decode(v, tensors) for k, v in entries.items()}
            built |= {key: _nested(built[key], tuple) for key in built.keys() & record.tuples}
            return record.kind(**{record.keys[str(key)]: item for key, item in built.items()})
        case {"piece": name, "arguments": arguments}:
            return PIECES[name](**{key: decode(item, tensors) for key, item in arguments.items()})
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(each(items))
        case {"dict": pairs}:
            return dict(each(pairs))
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"datetime": text}:
            return datetime.datetime.fromisoformat(text)
        case {"tensor": name}:
            return np.array(tensors[name])
        case {"filled": arrays, "shape": shape}:
            return Filled(*each(arrays)).to_array(shape)
        case {"csr": arrays, "shape": shape}:
            matrix = sparse.csr_array(tuple(each(arrays)), tuple(shape))
            matrix.check_format()  # A product would follow an index out of bounds.
            return matrix
        case {"array": items, "dtype": dtype}:
            return np.fromiter(each(items), object, len(items)).astype(dtype)
        case dict():
            raise ValueError(f"unknown entry with the keys {list(value)}")
    return value


def _placeholder(value: Any) -> Any:
    """What to save for the user's own function or piece, or None if prediction would need it."""
    omitted = Omitted(getattr(value, "__name__", type(value).__name__))
    if isinstance(value, Loss):
        kept = FunctionLoss(omitted, value.link_name, value.variance_power)
        plain = have_one_link(value, kept) and not value.coupled and value.name == Loss.name
        return kept if plain else None
    return omitted if isinstance(value, Regularizer | Solver) or callable(value) else None


def _entries(value: Any, record: Record) -> dict[str, Any]:
    """Empty values are left out where they are the default, since there may be many columns."""
    entries, defaults = {}, _empty_defaults(record.kind)
    for key, name in record.keys.items():
        item, default = getattr(value, name), defaults.get(name, MISSING)
        if not (type(item) is type(default) and item == default):
            entries[key] = _nested(item, list) if key in record.tuples else item
    return entries


@cache
def _empty_defaults(kind: Any) -> dict[str, Any]:
    """Other defaults could change, and with them the meaning of a file."""
    declared = fields(kind) if is_dataclass(kind) else ()
    return {one.name: one.default for one in declared if one.default in (None, False, (), "")}


def _nested(value: Any, kind: type) -> Any:
    return kind(_nested(item, kind) for item in value) if isinstance(value, list | tuple) else value
