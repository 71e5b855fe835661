"""Tells a column of measurements with a few bad cells from a column of codes."""

import polars as pl

from minrisk.arrays import Array
from minrisk.encoding.disguises import LEADING_ZERO, MAX_LEVELS_IN_DISGUISE, are_strays
from minrisk.errors import listing, option, rows_named
from minrisk.io.reading.roles import Role

# Words are strays among few distinct numbers too, if they fill at most this share of the rows.
RARE = 0.02


def have_leading_zeros(cells: pl.Series) -> bool:
    """Zeros that only pad numbers with a fixed count of decimals do not count."""
    if not cells.filter(cells.str.starts_with("0")).str.contains(LEADING_ZERO).any():
        return False
    decimals = (
        cells.filter(cells.str.contains("^[-+]?[0-9]")).str.extract("[.,]([0-9]+)$").str.len_bytes()
    )
    return decimals.null_count() > 0 or decimals.n_unique() > 1


def are_codes(cells: pl.Series, values: pl.Series) -> bool:
    """Digits with leading zeros, or with more of them than an integer holds."""
    too_long = values.dtype == pl.Float64 and (values.abs() >= 2**63).any()
    return have_leading_zeros(cells) or bool(too_long and not cells.str.contains("[.eEi]").any())


def has_strays(cells: pl.Series, values: pl.Series) -> bool:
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


def stray_error(
    cells: pl.Series, values: pl.Series, what: str, rows: Array, role: Role
) -> ValueError:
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
