"""Gives each column its type, judged from every row."""

import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import polars as pl

from minrisk.arrays import Array
from minrisk.encoding.disguises import LEADING_ZERO, MAX_LEVELS_IN_DISGUISE, are_strays
from minrisk.encoding.spellings import GAP_WORDS, loosely
from minrisk.encoding.values import is_plain_number
from minrisk.errors import DataWarning, listing, option, rows_named
from minrisk.io.reading import dates, labels
from minrisk.io.reading.conventions import Conventions, Readings
from minrisk.io.reading.numbers import TWOFOLD, as_whole, read_numbers
from minrisk.io.reading.roles import Role

Attempt: TypeAlias = Callable[[pl.Series], dict[str, pl.Series]]

SAMPLE_CELLS = 200
# Words are strays among few distinct numbers too, if they fill at most this share of the rows.
RARE = 0.02
DATE_NAME = re.compile(
    r"(^|[^a-z])(date|datum|datetime|timestamp)($|[^a-z])|(?-i:Date)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Typist:
    """`usual_point` is for files in which 1.234 is by custom a decimal."""

    conventions: Conventions
    missing: list[str]
    usual_point: bool

    def type_columns(
        self, columns: list[pl.Series], roles: list[Role], rows: Array
    ) -> list[pl.Series]:
        found = [self._read(cells, role, rows) for cells, role in zip(columns, roles, strict=True)]
        for readings in found:
            if isinstance(readings, Readings):
                self.conventions.observe(readings)
        typed, marks = [], [float(word) for word in self.missing if is_plain_number(word)]
        for cells, role, values in zip(columns, roles, found, strict=True):
            if isinstance(values, Readings):
                values = self.conventions.choose(values, rows)
            if values.dtype.is_numeric() and marks:
                values = values.set(values.cast(pl.Float64).is_in(marks).fill_null(False), None)
            if values.dtype.is_numeric() and role.want in ("guess", "date"):
                values = _numbers_or_dates(cells.name, values, role, rows)
            typed.append(
                (dates.simplest(values) if values.dtype == pl.Datetime else values).alias(
                    cells.name
                )
            )
        return typed

    def restate(self, columns: list[pl.Series], roles: list[Role], rows: Array) -> list[pl.Series]:
        """For a file that gives its columns types. They change only where a role asks for it."""
        places = [
            j
            for j, (cells, role) in enumerate(zip(columns, roles, strict=True))
            if role.want == "nominal"
            or (role.want == "date" and not cells.dtype.is_temporal())
            or (role.want == "real" and cells.dtype == pl.String)
            or (role.want != "unused" and self.missing and cells.dtype != pl.Datetime)
        ]
        roles = [Role("text") if role.want == "guess" else role for role in roles]
        typed = self.type_columns([columns[j] for j in places], [roles[j] for j in places], rows)
        changed = dict(zip(places, typed, strict=True))
        return [changed.get(j, cells) for j, cells in enumerate(columns)]

    def _read(self, cells: pl.Series, role: Role, rows: Array) -> pl.Series | Readings:
        if cells.dtype != pl.String:
            return self._from_typed(cells, role)
        if role.want == "unused":
            return labels.without(cells, [""])
        cells = labels.without(cells, [loosely(word) for word in self.missing])
        if role.want in ("text", "nominal"):
            words = labels.read_labels(cells, role.levels)
            return words.cast(pl.Categorical) if role.want == "nominal" else words

        if (plain := self._plain_numbers(cells, role)) is not None:
            return plain
        if role.want != "date":
            sure = role.want in ("indicator", "real")
            if (
                truth := labels.read_truth(cells, sure=sure, literal=role.want == "target")
            ) is not None:
                return truth
        present = labels.without(cells, GAP_WORDS)
        if (figures := self._figures(present, role, rows)) is not None:
            return figures
        words = labels.read_labels(cells)
        return words if role.want == "indicator" else labels.with_one_spelling(cells.name, words)

    def _from_typed(self, cells: pl.Series, role: Role) -> pl.Series:
        """A spreadsheet has one type of number, so whole ones are made integers here."""
        if cells.dtype == pl.Float64:
            if ((cells % 1 == 0) & (cells.abs() <= 2**53)).all():
                cells = cells.cast(pl.Int64)
        elif cells.dtype == pl.Datetime:
            cells = dates.simplest(cells.dt.cast_time_unit("us"))
        if role.want == "nominal":
            return cells.cast(pl.String).str.strip_suffix(".0").cast(pl.Categorical)
        return cells

    def _plain_numbers(self, cells: pl.Series, role: Role) -> pl.Series | Readings | None:
        """The quick way, for numbers as programs write them."""
        values = cells.cast(pl.Float64, strict=False)
        if values.null_count():
            unread = cells.filter(values.is_null())
            if not values.count() and (unread != "").any():
                return None
            if not unread.unique().str.to_lowercase().is_in(GAP_WORDS).all():
                return None
        values = as_whole(cells, values.fill_nan(None))
        if role.want in ("guess", "target") and _are_codes(cells, values):
            return labels.read_labels(cells)
        if values.dtype == pl.Int64 or not values.count():
            return values
        for part in (cells.head(SAMPLE_CELLS), cells):
            if (part.str.contains("[0-9][.]|[.][0-9]") & ~part.str.contains(TWOFOLD)).any():
                is_free = self.conventions.fixed("decimal", cells.name) != "comma"
                return (
                    Readings("decimal", cells.name, cells, {"point": values}) if is_free else None
                )
        return None if cells.str.contains(".", literal=True).any() else values

    def _figures(self, cells: pl.Series, role: Role, rows: Array) -> Readings | pl.Series | None:
        """Numbers, dates or times of day, if the column holds them."""
        name, conventions = cells.name, self.conventions
        is_required = role.want in ("real", "date")
        if not cells.count():
            return cells.cast(pl.Float64) if is_required or role.want == "indicator" else None
        unit = ""

        def numbers(part: pl.Series) -> dict[str, pl.Series]:
            nonlocal unit
            found, unit = read_numbers(part, any_unit=role.want == "real")
            fixed = conventions.fixed("decimal", name)
            return {fixed: found[fixed]} if fixed else found

        def moments(part: pl.Series) -> dict[str, pl.Series]:
            fixed = conventions.options.date_order or conventions.fixed("date_order", name)
            found = dates.read_dates(part, fixed or conventions.trained.get("date_order"))
            return {fixed: found[fixed]} if fixed else found

        attempts: dict[str, Attempt] = {}
        if role.want != "date":
            attempts["numbers"] = numbers
        if role.want in ("guess", "date"):
            attempts["dates"] = moments
        if role.want in ("guess", "real"):
            attempts["times"] = lambda part: {"": dates.read_times(part)}
        what = _most_promising(cells, attempts) or (next(iter(attempts)) if is_required else None)
        if what is None or (what == "numbers" and not is_required and _have_leading_zeros(cells)):
            return None
        found = attempts[what](cells)
        whole = {key: values for key, values in found.items() if values.count() == cells.count()}
        if not whole:
            best = max(found.values(), key=pl.Series.count)
            # A duration such as 25:10 is no time of day, and no stray either.
            if is_required or (
                what != "times" and role.want != "indicator" and _has_strays(cells, best)
            ):
                raise _strays(cells, best, what, rows, role)
            return None
        if what == "times":
            return whole[""]
        if what == "dates":
            _mention_century(cells, next(iter(whole.values())))
            return Readings("date_order", name, cells, whole)
        conventions.note_unit(role.trained_name or name, unit)
        # 950 beside 1.250 looks more like thousands than like decimals.
        odd = cells.str.contains("^-?[0-9]{3}$").any() and cells.str.contains("[.][0-9]{2}0$").any()
        customary = "point" if self.usual_point and not odd else None
        return Readings("decimal", name, cells, whole, customary)


def _most_promising(cells: pl.Series, attempts: dict[str, Attempt]) -> str | None:
    """A sample only picks what to try. The type is then judged from every row."""
    present = cells.drop_nulls()
    sample = present.gather_every(1 + len(present) // SAMPLE_CELLS)
    if 3 * sample.str.contains(r"\d").sum() < len(sample):
        return None
    counts = {}
    for what, attempt in attempts.items():
        counts[what] = max(values.count() for values in attempt(sample).values())
        if counts[what] == len(sample):
            break
    best = max(counts, key=counts.__getitem__)
    return best if 3 * counts[best] >= len(sample) else None


def _have_leading_zeros(cells: pl.Series) -> bool:
    return bool(cells.str.contains(LEADING_ZERO).any())


def _are_codes(cells: pl.Series, values: pl.Series) -> bool:
    """Digits with leading zeros, or with more of them than an integer holds."""
    too_long = values.dtype == pl.Float64 and (values.abs() >= 2**63).any()
    return _have_leading_zeros(cells) or bool(too_long and not cells.str.contains("[.eEi]").any())


def _has_strays(cells: pl.Series, values: pl.Series) -> bool:
    alike, others = (
        cells.filter(mask).drop_nulls().unique_counts().to_numpy()
        for mask in (values.is_not_null(), values.is_null())
    )
    rare = others.sum() <= RARE * alike.sum()
    # In a short table, measurements show by not repeating.
    fresh = len(alike) > max(3, alike.sum() / 2) and alike.sum() >= 3 * others.sum()
    return bool(
        are_strays(alike, others) or rare or (fresh and len(alike) <= MAX_LEVELS_IN_DISGUISE)
    )


def _strays(cells: pl.Series, values: pl.Series, what: str, rows: Array, role: Role) -> ValueError:
    unread = cells.is_not_null() & values.is_null()
    words, places = cells.filter(unread).unique(maintain_order=True), rows[unread.to_numpy()]
    remedies = [f"take them as missing with {option('missing', list(map(str, words[:3])))}"]
    if len(places) <= 3:
        remedies.append(f"leave them out with {option('drop_rows', places.tolist())}")
    if role.want in ("guess", "target"):
        remedies.append(f"read the column as categories with {option('nominal', [cells.name])}")
    verb = "holds" if role.want in ("guess", "target") else "should hold"
    return ValueError(
        f"Column {cells.name!r} {verb} {what}, but has {listing(words, 3)} in "
        f"{rows_named(places)}. Correct them, or {', or '.join(remedies)}."
    )


def _numbers_or_dates(name: str, numbers: pl.Series, role: Role, rows: Array) -> pl.Series:
    """Numbers are dates if they must be, if their name says so, or if many all spell one."""
    is_named = DATE_NAME.search(name) is not None
    if role.want != "date" and not (
        numbers.count() and (numbers.head(5) >= dates.SERIALS[0]).all()
    ):
        return numbers
    if role.want != "date" and not is_named and not (numbers.head(5) >= 1900_00_00).all():
        return numbers
    moments = dates.from_numbers(numbers, serials=is_named or role.want == "date")
    if role.want == "date":
        if moments.count() < numbers.count():
            raise _strays(numbers.alias(name), moments, "dates", rows, role)
        return moments
    if moments.count() < numbers.count() or not (
        is_named or numbers.n_unique() > MAX_LEVELS_IN_DISGUISE
    ):
        return numbers
    first = numbers.is_not_null().arg_max() or 0
    warnings.warn(
        f"Column {name!r} is read as dates: {numbers[first]} is {moments[first].date()}. To read "
        f"it as numbers, give {option('real', [name])}.",
        DataWarning,
        stacklevel=2,
    )
    return moments


def _mention_century(cells: pl.Series, moments: pl.Series) -> None:
    """Years from 30 to 68 are where programs disagree."""
    doubtful = moments.dt.year().is_between(2030, 2049) | moments.dt.year().is_between(1950, 1968)
    if not cells.filter(doubtful).str.contains("[0-9]{4}").all():
        warnings.warn(
            f"Column {cells.name!r} has years of two digits, which are read as {dates.FIRST_YEAR} "
            f"to {dates.FIRST_YEAR + 99}.",
            DataWarning,
            stacklevel=2,
        )
