"""The variants that a blend tries, in order.

The listed ones were chosen one after the other, each for what it added to a blend of those before
it for its work. Variants that are poor alone can add the most, if their errors are their own.
"""

from collections.abc import Iterator

import numpy as np

from minrisk.fitting.recipe.variants import Variant

FIRST = Variant(whitening=0.01, width=0.67, length=0.6)
NARROW = Variant(whitening=0.01, width=0.5, length=0.6)
BY_VALUE = Variant(bins=0, cross_bins=1024, width=0.5, length=0.5)
BY_REGION = Variant(whitening=0.01, cross_bins=32, width=0.5, length=0.6)
DEEP = Variant(whitening=0.01, width=0.5, depth=3, length=1.2)
DECAYING = Variant(whitening=0.01, width=0.67, length=0.8, gain_rate=3, decay=5)
SMOOTH = Variant(bins=0, whitening=0.001, width=0.67, length=0.6, decay=3)
FINE = Variant(bins=48, width=0.5, length=0.6, rate=0.5, first_rate=0.5)
NOISY = Variant(width=0.5, length=0.6, decay=2, input_dropout=0.2)
DEEP_BY_HEART = Variant(whitening=0.01, width=0.67, depth=3, length=0.8, stops=False)
FINE_BY_HEART = Variant(bins=48, width=0.67, length=0.6, decay=0.5, stops=False)
WIDE = Variant(whitening=0.01, length=0.6)

FOR_FEW_ROWS = (
    FIRST,
    BY_VALUE,
    FINE_BY_HEART,
    SMOOTH,
    DEEP_BY_HEART,
    DECAYING,
    WIDE,
    FINE,
    BY_REGION,
)
FOR_MANY_ROWS = NARROW, BY_REGION, DEEP, BY_VALUE, NOISY, FINE, DEEP_BY_HEART, SMOOTH
# Further variants are drawn at random, but always the same ones.
DRAWS = 100


def portfolio(*, many_rows: bool) -> Iterator[Variant]:
    yield from FOR_MANY_ROWS if many_rows else FOR_FEW_ROWS
    for number in range(DRAWS):
        yield _drawn(np.random.default_rng(number), stops=number % 3 != 1, many_rows=many_rows)


def _drawn(rng: np.random.Generator, *, stops: bool, many_rows: bool) -> Variant:
    """Many rows repay longer training, and so does learning them by heart."""

    def between(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    def one_of(*options: float) -> float:
        return options[int(rng.random() * len(options))]

    is_long = many_rows or not stops
    return Variant(
        bins=int(one_of(0, 6, 16, 16, 48, 48)),
        whitening=one_of(0, 0.0003, 0.003, 0.03),
        cross_bins=int(one_of(0, 0, 0, 32, 1024)),
        width=between(0.6, 1.5) if is_long else between(0.3, 1.3),
        depth=int(one_of(3, 3, 4) if is_long else one_of(2, 2, 3)),
        length=between(0.8, 2.5) if is_long else between(0.4, 1.5),
        rate=between(0.4, 1.6),
        first_rate=between(0.4, 2),
        gain_rate=between(0.5, 4),
        decay=between(0.7, 6),
        dropout=one_of(0, 0, 0.1),
        input_dropout=one_of(0, 0, 0, 0.15),
        stops=stops,
    )
