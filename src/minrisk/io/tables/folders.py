"""Finds the files that make up one table, and the columns that the names of their folders give."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from minrisk.io.tables.cells import Cells
from minrisk.io.tables.source import Source
from minrisk.runtime.errors import listing
from minrisk.tables.frames.matching import by_name
from minrisk.tables.parsing.numbers import LEADING_ZERO

NULL_KEYS = ("__HIVE_DEFAULT_PARTITION__", "")
KEY_TYPES: dict[str, pl.DataType] = {
    r"^-?[0-9]+$": pl.Int64(),
    r"^(?i)-?([0-9]+|[0-9]*\.[0-9]+(e[-+]?[0-9]+)?|[0-9]e[-+][0-9]+|inf|nan)$": pl.Float64(),
    r"^(?i:true|false)$": pl.Boolean(),
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}$": pl.Date(),
    r"^[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+(Z|[-+][0-9:]+)?$": pl.Datetime(),
}


@dataclass(frozen=True)
class TableFile:
    """`keys` has a column of one cell for each Hive partition, such as year=2024, on its path."""

    path: Path
    name: str
    keys: list[pl.Series] = field(default_factory=list)


def list_files(source: Source) -> list[TableFile]:
    """Those of a list, a glob pattern or a folder, in order. A single file gives none."""
    if isinstance(source, list | tuple):
        files = [f for one in source for f in list_files(one) or [TableFile(Path(one), str(one))]]
        if not files:
            raise ValueError("The list of files is empty.")
    elif not isinstance(source, str | os.PathLike) or os.fspath(source) == "-":
        return []
    elif Path(source).is_dir():
        files = _files_in(Path(source))
    else:
        # Brackets are no wildcards, or a missing data[1].csv would be taken for data1.csv.
        pattern = os.fspath(source).replace("[", "[[]")
        names = [] if os.path.lexists(source) else glob.glob(pattern, recursive=True)  # noqa: PTH207
        files = list_files(sorted(names, key=natural_order)) if names else []
        for folder in {file.path.parent for file in files}:
            _refuse_logged_tables_around(folder)
    seen: dict[Path, TableFile] = {}
    for file in files:
        if (first := seen.setdefault(file.path.resolve(strict=True), file)) is not file:
            raise ValueError(f"{first.name} is also {file.name}, so rows would count twice.")
    return files


def align_columns(cells: Cells, keys: list[pl.Series], names: list[str], first: str) -> Cells:
    """With the partition columns, and in the order of the `names` of the `first` file, if known."""
    keys = [key.new_from_index(0, len(cells.rows)) for key in keys if key.name not in cells.names]
    own, columns = [*cells.names, *(key.name for key in keys)], [*cells.columns, *keys]
    if not names or own == names:
        return Cells(own, columns, cells.rows)
    # Columns with no name, such as a frame's index, are paired in their order.
    position_of, unnamed = by_name(own, names), (j for j, name in enumerate(own) if not name)
    places = [position_of(name) if name else next(unnamed, -1) for name in names]
    odd = [name for name, j in zip(names, places, strict=True) if j < 0]
    if odd := odd + [name for j, name in enumerate(own) if j not in places]:
        raise ValueError(f"Its columns are not those of {first}: only one has {listing(odd)}.")
    return Cells(names, [columns[j] for j in places], cells.rows)


def _files_in(folder: Path) -> list[TableFile]:
    _refuse_logged_tables_around(folder)
    paths = sorted((path.relative_to(folder) for path in _walk(folder, {})), key=natural_order)
    if not paths:
        raise ValueError("This folder has no file to read.")
    texts = list(map(_partition_keys, paths))
    columns = {
        name: _typed(pl.Series(name, [own.get(name) for own in texts], pl.String))
        for name in {name for own in texts for name in own}
    }
    return [
        TableFile(folder / path, str(path), [columns[name][k : k + 1] for name in texts[k]])
        for k, path in enumerate(paths)
    ]


def natural_order(path: str | Path) -> tuple[str, str]:
    """Dask writes part.2 before part.10."""
    return re.sub("[0-9]+", lambda number: number[0].zfill(40), str(path)), str(path)


def _walk(folder: Path, seen: dict[Path, Path]) -> Iterator[Path]:
    _refuse_logged_table(folder)
    # Writers leave files such as _SUCCESS and .crc, and unfinished ones under _temporary.
    for path in sorted(folder.iterdir()):
        is_partition = "=" in path.name and path.is_dir()
        if path.name[0] == "." or (path.name[0] == "_" and not is_partition):
            continue
        if not path.is_dir():
            yield path
        elif (first := seen.setdefault(path.resolve(), path)) == path:
            yield from _walk(path, seen)
        else:
            raise ValueError(f"{first} and {path} are one folder, so rows would count twice.")


def _refuse_logged_tables_around(folder: Path) -> None:
    for parent in (*Path(os.path.abspath(folder)).parents, *folder.resolve().parents, folder):  # noqa: PTH100
        _refuse_logged_table(parent)


def _refuse_logged_table(folder: Path) -> None:
    """Such a table keeps the files of deleted and replaced rows, and only its log tells which."""
    saved = ".sink_parquet('table.parquet')"
    if os.path.isdir(folder / "_delta_log"):  # noqa: PTH112  Path's own raises if it may not look.
        kind = "a Delta"
        way = f"the deltalake package and polars.scan_delta({str(folder)!r}){saved}"
    elif os.path.isdir(folder / ".hoodie"):  # noqa: PTH112
        kind, way = "a Hudi", "the program that wrote it"
    elif os.path.isdir(folder / "metadata") and any(folder.glob("metadata/*.metadata.json*")):  # noqa: PTH112
        kind = "an Iceberg"
        way = f"the pyiceberg package and polars.scan_iceberg(catalog.load_table(NAME)){saved}"
    else:
        return
    raise ValueError(
        f"{folder} is {kind} table, whose files may hold rows that were deleted or replaced. "
        f"Save its current rows as plain Parquet first, with {way}."
    )


def _partition_keys(path: Path) -> dict[str, str | None]:
    keys: dict[str, str | None] = {}
    for part in path.parent.parts:
        name, _, text = map(unquote, part.partition("="))
        value = None if text in NULL_KEYS else text
        if name and "=" in part and keys.setdefault(name, value) != value:
            raise ValueError(f"The folders of {path} give {name!r} two values.")
    return keys


def _typed(texts: pl.Series) -> pl.Series:
    """A code keeps its leading zeros."""
    dtype = next((t for form, t in KEY_TYPES.items() if texts.str.contains(form).all()), None)
    if dtype is None or (dtype.is_numeric() and texts.str.contains(LEADING_ZERO).any()):
        return texts
    if dtype == pl.Boolean:
        return texts.str.to_lowercase() == "true"
    try:
        if dtype == pl.Date:
            return texts.str.to_date("%Y-%m-%d")
        return texts.str.to_datetime(time_unit="us") if dtype == pl.Datetime else texts.cast(dtype)
    except pl.exceptions.PolarsError:
        return texts
