"""A folder of Parquet files as one table."""

import re
from itertools import groupby
from pathlib import Path
from typing import Any

import polars as pl

from minrisk.encoding.disguises import LEADING_ZERO
from minrisk.errors import listing

SUFFIXES = (".parquet", ".parq", ".pq")


def scan(folder: Path) -> pl.LazyFrame:
    """Names such as `year=2024` on the way to a file give it columns."""
    files = _files_in(folder := folder.resolve())
    schemas = {path: pl.scan_parquet(folder / path, glob=False).collect_schema() for path in files}
    _require_one_table(schemas)
    keys = _key_types([folder / path for path in files]) if _keys(files[0]) else None
    runs = (
        pl.scan_parquet(
            [folder / path for path in run],
            glob=False,
            hive_partitioning=bool(keys),
            hive_schema=keys,
        )
        for _, run in groupby(files, lambda path: dict(schemas[path]))
    )
    return pl.concat(runs, how="diagonal_relaxed")


def _files_in(folder: Path) -> list[Path]:
    # Writers leave files such as _SUCCESS and .crc, and unfinished ones under _temporary.
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    files = sorted(path for path in found if not any(part[0] in "._" for part in path.parts))
    if others := [str(path) for path in files if path.suffix.lower() not in SUFFIXES]:
        raise ValueError(f"A folder is read as Parquet files, but it holds {listing(others)}.")
    if not files:
        raise ValueError("This folder has no Parquet file.")
    # Dask writes part.2 before part.10.
    return sorted(files, key=lambda path: re.sub("[0-9]+", lambda n: n[0].zfill(40), str(path)))


def _require_one_table(schemas: dict[Path, pl.Schema]) -> None:
    """Numbers may differ in type, as they do where pandas met a gap in only some files."""
    first, kinds = next(iter(schemas)), dict[str, tuple[object, Path]]()
    for path, schema in schemas.items():
        if odd := sorted(
            (schema.keys() ^ schemas[first].keys()) | (_keys(path).keys() ^ _keys(first).keys())
        ):
            raise ValueError(f"Only one of {first} and {path} has {listing(odd)}.")
        for name, dtype in schema.items():
            kind = "numbers" if dtype.is_numeric() else dtype.base_type()
            if dtype != pl.Null and (before := kinds.setdefault(name, (kind, path)))[0] != kind:
                raise ValueError(
                    f"Column {name!r} holds {before[0]} in {before[1]}, but {kind} in {path}."
                )


def _keys(path: Path) -> dict[str, str]:
    return dict(part.split("=", 1) for part in path.parent.parts if "=" in part)


def _key_types(paths: list[Path]) -> dict[str, Any]:
    """As polars guesses them, except that a code keeps its leading zeros."""
    guessed = pl.scan_parquet(paths, glob=False, hive_partitioning=True).collect_schema()
    pairs = [pair for path in paths for pair in _keys(path).items()]
    codes = {key for key, value in pairs if re.match(LEADING_ZERO, value)}
    return {key: pl.String if key in codes else guessed[key] for key, _ in pairs}
