"""Reads a table of any format, whole or a batch at a time."""

import gzip
import warnings
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import IO, Any

import numpy as np
import polars as pl

from minrisk.errors import DataWarning, option, rows_named
from minrisk.io.reading import parquet, svmlight, totals
from minrisk.io.reading.cells import Cells, is_empty
from minrisk.io.reading.column_types import Typist
from minrisk.io.reading.conventions import Conventions
from minrisk.io.reading.delimited import Delimited
from minrisk.io.reading.header import distinct_names
from minrisk.io.reading.options import Options
from minrisk.io.reading.roles import roles_of
from minrisk.io.reading.source import Format, Source, as_text, name_of, opened

NO_ROWS = "There are no rows below the header."


@dataclass(frozen=True)
class Batch:
    """`verbatim` has the same columns as `table`, as the file spells them."""

    table: pl.DataFrame
    verbatim: pl.DataFrame


class TableReader:
    """With a fitted `model`, columns are read as they were in training, and blank rows count."""

    def __init__(
        self, source: Source, options: Options, model: Any = None, *, with_targets: bool = True
    ) -> None:
        trained = getattr(model, "reading_", {})
        if model is not None and with_targets and not options.targets:
            options = replace(options, targets=model.target_names_ or ())
        self.source, self.options, self.model = source, options, model
        self.conventions = Conventions(options, trained)
        self.missing = [*trained.get("missing", ()), *options.missing]
        self.first_index = (
            trained.get("first_index") if options.first_index is None else options.first_index
        )

    def read(self) -> pl.DataFrame:
        (batch,) = self._batches(whole=True)
        return batch.table

    def batches(self) -> Iterator[Batch]:
        """In bounded memory, except that a workbook's sheet is one batch."""
        return self._batches(whole=False)

    def to_remember(self) -> dict[str, Any]:
        """How this file was spelt, for a model to keep as its `reading_`."""
        return self.conventions.to_remember() | {"first_index": self.first_index}

    def _batches(self, *, whole: bool) -> Iterator[Batch]:
        with self._naming_the_file(), opened(self.source) as (stream, kind), ExitStack() as stack:
            if self.options.sheet is not None and kind != "workbook":
                raise ValueError("It is not a workbook, so it has no sheets to choose from.")
            if kind == "svmlight":
                batches = self._sparse(stream, whole)
            else:
                batches = self._dense(stream, kind, whole, stack)
            if (first := next(batches, None)) is None:
                raise ValueError(NO_ROWS)
            yield first
            del first
            yield from batches

    def _sparse(self, stream: IO[bytes], whole: bool) -> Iterator[Batch]:
        width = None if self.model is None else self.model.n_features_in_
        frames = svmlight.read_blocks(stream)
        if whole and (parts := list(frames)):
            frames = iter([pl.concat(parts, how="vertical_relaxed")])
        for frame in frames:
            if self.first_index is None:
                self.first_index = svmlight.likely_first_index(frame, width)
            frame = svmlight.from_zero(frame, self.first_index, width)
            yield Batch(frame, frame)

    def _dense(
        self, stream: IO[bytes], kind: Format, whole: bool, stack: ExitStack
    ) -> Iterator[Batch]:
        usual_point = True
        if kind == "parquet":
            blocks = parquet.read_blocks(stream, whole=whole)
        elif kind == "workbook":
            from minrisk.io.reading.workbook import read_sheet

            blocks = iter([read_sheet(stream.read(), self.options)])
        else:
            text = Delimited(
                stack.enter_context(as_text(stream, self.options.encoding)), self.options
            )
            blocks, usual_point = text.blocks(), text.separator == ","
        typist = Typist(self.conventions, self.missing, usual_point)
        if whole and (parts := list(blocks)):
            blocks = iter([Cells.joined(parts)])
        for cells, following in pairwise(chain(blocks, [None])):
            assert cells is not None
            cells = cells.only(~np.isin(cells.rows, list(self.options.drop_rows)))
            if kind != "parquet":
                cells = self._without_repeated_headers(cells)
                cells = self._without_blank_rows(cells, is_last=following is None)
            if len(cells.rows):
                yield self._typed(cells, typist, kind, is_last=following is None, whole=whole)

    def _without_repeated_headers(self, cells: Cells) -> Cells:
        repeated = cells.repeated_headers() & ~np.isin(cells.rows, list(self.options.keep_rows))
        if repeated.any():
            warnings.warn(
                f"The header stands again in {rows_named(cells.rows[repeated])}, and is left out.",
                DataWarning,
                stacklevel=2,
            )
        return cells.only(~repeated)

    def _without_blank_rows(self, cells: Cells, *, is_last: bool) -> Cells:
        """Predictions must stay in line with their rows, so for them only a blank tail goes."""
        blank = cells.blank_rows()
        if self.model is None or not blank.any():
            return cells.only(~blank)
        tail = np.logical_and.accumulate(blank[::-1])[::-1]
        tail &= is_last and tail.sum() > 1
        if (blank & ~tail).any() and len(cells.names) > 1:
            warnings.warn(
                f"Every cell is empty in {rows_named(cells.rows[blank & ~tail])}. Such a row is "
                "kept, with all its values missing.",
                DataWarning,
                stacklevel=2,
            )
        return cells.only(~tail)

    def _typed(
        self, cells: Cells, typist: Typist, kind: Format, *, is_last: bool, whole: bool
    ) -> Batch:
        used = [
            j for j, name in enumerate(cells.names) if name or not is_empty(cells.columns[j]).all()
        ]
        names = distinct_names([cells.names[j] or f"unnamed_{j + 1}" for j in used], self.options)
        # polars takes a name such as "*" or "^a$" for a pattern, unless a space follows it.
        safe = [f"{name} " if name == "*" or name.startswith("^") else name for name in names]
        verbatim = [cells.columns[j].alias(name) for j, name in zip(used, safe, strict=True)]
        roles, kept = roles_of(names, self.options, self.model), self.options.keep_rows
        if kind == "parquet":
            columns = typist.restate(verbatim, roles, cells.rows)
        else:
            if is_last:
                totals.refuse_labelled_total(verbatim, cells.rows, kept)
            columns = typist.type_columns(verbatim, roles, cells.rows)
            if whole:
                totals.refuse_sums(columns, cells.rows, kept)
        return Batch(*(pl.DataFrame(dict(zip(names, c, strict=True))) for c in (columns, verbatim)))

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        name = name_of(self.source)
        try:
            yield
        except UnicodeError as error:
            raise ValueError(
                f"{name}: Not all of this is {getattr(error, 'encoding', 'such')} text. Name its "
                f"encoding, as in {option('encoding', 'cp1252')}."
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ValueError(f"{name}: The archive is damaged or cut short: {error}.") from None
        except (LookupError, ValueError, pl.exceptions.PolarsError) as error:
            raise ValueError(f"{name}: {str(error).splitlines()[0]}") from None
