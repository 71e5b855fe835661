"""The variants that a blend tries, in order.

The listed ones were chosen one after the other, each for what it added to a blend of those before
it for its work. Variants that are poor alone can add the most, if their errors are their own.
"""

from dataclasses import replace

import numpy as np

from minrisk.fitting.recipe.variants import Variant

FIRST = Variant(whitening=0.01, width=0.67, length=0.6)
NARROW = Variant(whitening=0.01, width=0.5, length=0.6)
BY_VALUE = Variant(bins=0, cross_bins=1024, width=0.5, length=0.5)
BY_LEVEL = Variant(by_level=True, width=0.5, length=0.6)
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

# A mutation multiplies each of these by a log-normal factor of this spread.
SCALED, SPREAD = ("width", "length", "rate", "first_rate", "gain_rate", "decay"), 0.4
# And with this chance, it draws each of these anew.
REDRAWN = 0.25
OPTIONS = {
    "bins": (0, 6, 16, 48),
    "whitening": (0.0, 0.0003, 0.003, 0.03),
    "cross_bins": (0, 0, 32, 1024),
    "depth": (2, 3),
    "dropout": (0.0, 0.0, 0.1),
    "stops": (True, False),
}


def mutated(parent: Variant, rng: np.random.Generator) -> Variant:
    """A variant near a good one, for when the list is used up."""
    changes = {name: getattr(parent, name) * rng.lognormal(0, SPREAD) for name in SCALED}
    for name, options in OPTIONS.items():
        if rng.random() < REDRAWN:
            changes[name] = options[rng.integers(len(options))]
    return replace(parent, **changes)
