"""The default network's hyperparameters: their usual values, their cost, and those to try.

Training is AdamW (Loshchilov and Hutter, 2019) with Polyak averaging. The learnt gain on each input
and the short second moment follow Holzmüller and others (2024), "Better by Default". A portfolio
(Feurer and others, 2022, "Auto-Sklearn 2.0") lists configurations that were chosen greedily, each
for what it added to an ensemble of those before it. One that is poor alone can add the most.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minrisk.linalg.rows import Rows
from minrisk.regularizers import Norm, Regularizer
from minrisk.solvers import Adam, EarlyStopping
from minrisk.solvers.descent.config import RateMultipliers, TrainingConfig
from minrisk.targets import Target

# From this many rows on the first layers are wider, and from this many outputs on the last is.
WIDE_ROWS, MANY_OUTPUTS = 20_000, 10
# Cost is counted in the multiplications of a forward pass. These are the costs of a weight's
# update, and for one row those of an input, of a hidden unit, and of the loss.
UPDATE_COST, INPUT_COST, UNIT_COST, ROW_COST = 20, 8, 70, 750
# The usual number of epochs, which grows up to fivefold until there are enough steps.
EPOCHS, MIN_STEPS = 40, 600
# The default fit costs no more than this, unless that leaves too few epochs.
MAX_COST, MIN_EPOCHS = 3.6e11, 8
# Of all members together. With its optimiser's state, a weight takes 40 bytes.
MAX_WEIGHTS = 16e6
# Each layer's learning rate is this times √(2 / inputs), so that its width hardly matters.
LEARNING_RATE = 0.1
# Factors on that. The input layer has many correlated inputs, which all move it the same way. The
# output layer starts at 0. Gains must turn a useless input off before the network overfits it.
INPUT_RATE, OUTPUT_RATE, BIAS_RATE, GAIN_RATE = 0.3, 1.5, 0.5, 6.0
# Without a gradient a weight then decays in some 500 steps. A small β₂ suits runs of few steps.
WEIGHT_DECAY, BETA2 = 0.018, 0.95
# The shares of the epochs that the weights are averaged over, and that early stopping waits.
AVERAGING_SHARE, PATIENCE_SHARE, MIN_PATIENCE = 0.04, 0.2, 4

# A mutation multiplies each of these hyperparameters by a log-normal factor.
CONTINUOUS, MUTATION_SIGMA = ("width", "length", "rate", "input_rate", "gain_rate", "decay"), 0.4
# With this probability, it draws each of these anew.
RESAMPLING_PROBABILITY = 0.25
DISCRETE = {
    "bins": (0, 6, 16, 48),
    "whitening": (0.0, 0.0003, 0.003, 0.03),
    "target_bins": (0, 0, 32, 1024),
    "contrasts": (False, True),
    "depth": (2, 3),
    "dropout": (0.0, 0.0, 0.1),
    "early_stopping": (True, False),
}


class TunedAdam(Adam):
    """Adam, with the training options that only the default network sets."""

    options: dict[str, Any]

    def config(self, rows: int) -> TrainingConfig:
        return replace(super().config(rows), **self.options)


@dataclass(frozen=True)
class Config:
    """One network's hyperparameters. Those from `width` to `decay` multiply the usual values."""

    bins: int = 16
    # If above 0, the smoothly clipped inputs enter again, whitened with this ridge.
    whitening: float = 0.0
    # If above 0, numeric columns in this many bins are target encoded too.
    target_bins: int = 0
    # Whether more levels are one-hot encoded, in place of any target encoding.
    one_hot: bool = False
    # Whether the contrasts of pairs of numeric columns are columns too.
    contrasts: bool = False
    depth: int = 2
    width: float = 1.0
    length: float = 1.0
    rate: float = 1.0
    input_rate: float = 1.0
    gain_rate: float = 1.0
    decay: float = 1.0
    dropout: float = 0.0
    input_dropout: float = 0.0
    # Without it the network memorises its rows, which helps where new rows repeat old ones.
    early_stopping: bool = True

    def scaled_up(self, factor: float) -> Config:
        """With about `factor` times the cost. More steps need less weight decay."""
        longer, wider = factor**0.5, factor**0.3
        length, width = self.length * longer, self.width * wider
        return replace(self, length=length, width=width, decay=self.decay / longer**0.5)

    def mutated(self, rng: np.random.Generator) -> Config:
        changes = {k: getattr(self, k) * rng.lognormal(0, MUTATION_SIGMA) for k in CONTINUOUS}
        for name, options in DISCRETE.items():
            if rng.random() < RESAMPLING_PROBABILITY:
                changes[name] = options[rng.integers(len(options))]
        return replace(self, **changes)

    def hidden(self, rows: Rows) -> tuple[int, ...]:
        """The hidden layers' widths, in whole panels of the matrix product's kernel."""
        first = 96 if rows.count < WIDE_ROWS else 128
        last = 128 if rows.outputs < MANY_OUTPUTS else 256
        # Narrow layers cannot tell many classes apart.
        width = self.width if rows.outputs < MANY_OUTPUTS else max(self.width, 1)
        usual = [first] * (self.depth - 1) + [last]
        return tuple(16 * max(1, round(width * units / 16)) for units in usual)

    def epochs(self, rows: Rows) -> int:
        usual = min(max(MIN_STEPS // _steps_per_epoch(rows), EPOCHS), 5 * EPOCHS)
        return max(2, round(self.length * usual))

    def max_members(self, rows: Rows, inputs: int) -> float:
        return MAX_WEIGHTS / self._weight_count(rows, inputs)

    def epoch_cost(self, rows: Rows, inputs: int) -> float:
        """The cost of one member's epoch."""
        density = min(1.0, 8 * rows.design.density) if rows.design.is_sparse else 1.0
        updates = UPDATE_COST * self._weight_count(rows, inputs) / _batch_size(rows)
        entries = INPUT_COST * density * inputs + UNIT_COST * sum(self.hidden(rows)) + ROW_COST
        return rows.count * (self._weight_count(rows, density * inputs) + updates + entries)

    def ensemble_size(self, rows: Rows, inputs: int, effort: float) -> tuple[int, int]:
        """The numbers of members and of epochs without a search. Both grow as the effort's root."""
        passes, limit = MAX_COST / self.epoch_cost(rows, inputs), self.max_members(rows, inputs)
        affordable = min(passes / (EPOCHS / 2), limit)
        usual = 8 if affordable >= 8 else 4 if affordable >= 4 else 2
        epochs = int(np.clip(passes / usual, MIN_EPOCHS, self.epochs(rows)))
        members = 2 * max(1, min(round(usual * effort**0.5 / 2), int(limit / 2)))
        return members, max(1, round(epochs * effort * usual / members))

    def optimiser(self, target: Target, rows: Rows, given: list[Regularizer], epochs: int) -> Adam:
        """AdamW, adapted to the regularizers that the user has `given`."""
        # Gains and calibration would rescale weights that a norm measures, and from an output
        # layer of 0 a norm would wipe out the others. Averaged weights lose their zeros.
        has_norm = any(piece.acts_on_weights and not piece.monotone_columns for piece in given)
        is_sparse = any(isinstance(piece, Norm) and not piece.is_ridge for piece in given)
        averaged_steps = max(1.0, AVERAGING_SHARE * epochs) * _steps_per_epoch(rows)
        # Under a robust loss, outliers can make up nearly all of a sum that no epoch changes.
        tol = 1e-4 if target.loss.quadratic or target.has_labels else 0.0
        stops = self.early_stopping and not is_sparse
        patience = max(MIN_PATIENCE, int(PATIENCE_SHARE * epochs)) if stops else None
        adam = TunedAdam(
            LEARNING_RATE * self.rate,
            _batch_size(rows),
            epochs,
            # More momentum lets less of the batches' noise revive weights that are 0.
            beta1=0.98 if is_sparse else 0.9,
            beta2=BETA2,
            weight_decay=WEIGHT_DECAY * self.decay,
            schedule="warmup_cosine",
            stop=EarlyStopping(patience, tol=tol, restore=self.early_stopping),
            average=False if is_sparse else float(np.exp(-1 / averaged_steps)),
        )
        has_gains = not (has_norm or (rows.design.is_sparse and rows.design.density < 0.01))
        first, gains = INPUT_RATE * self.input_rate, GAIN_RATE * self.gain_rate * has_gains
        adam.options = {
            "multipliers": RateMultipliers(True, first, OUTPUT_RATE, BIAS_RATE, gains),
            "calibrated": target.loss.gives_probabilities and not has_norm,
            "zero_last_layer": not has_norm,
            "refits": True,
        }
        return adam

    def _weight_count(self, rows: Rows, inputs: float) -> float:
        sizes = np.array([inputs, *self.hidden(rows), rows.outputs])
        return float(sizes[:-1] @ sizes[1:])


def _batch_size(rows: Rows) -> int:
    """It grows as the root of the number of rows, and so do the steps of an epoch."""
    return int(np.clip(2 ** np.round(np.log2(1.4 * rows.count**0.5)), 16, 512))


def _steps_per_epoch(rows: Rows) -> int:
    return -(-rows.count // _batch_size(rows))


def activation(is_monotone: bool) -> str:
    """SiLU is the more accurate, but it is not monotone."""
    return "relu" if is_monotone else "silu"


ONE_HOT = Config(one_hot=True, width=0.5, length=0.6)
# In the order of their trials, by the size of the table.
PORTFOLIOS = {
    "small": (
        Config(whitening=0.01, width=0.67, length=0.6),
        Config(contrasts=True, width=0.5, length=0.6, gain_rate=4, decay=2),
        Config(bins=0, whitening=0.001, width=0.67, length=0.6, decay=3),
        Config(bins=0, target_bins=1024, width=0.5, length=0.5),
        Config(bins=48, width=0.67, length=0.6, decay=0.5, early_stopping=False),
        Config(whitening=0.01, width=0.67, depth=3, length=0.8, early_stopping=False),
        Config(bins=48, width=0.67, length=0.6, gain_rate=6, decay=2),
        Config(whitening=0.01, width=0.67, length=0.8, gain_rate=3, decay=5),
        Config(bins=8, contrasts=True, width=0.5, length=0.6, input_rate=0.5, gain_rate=8, decay=4),
        Config(whitening=0.01, length=0.6),
        Config(bins=48, width=0.5, length=0.6, rate=0.5, input_rate=0.5),
        Config(whitening=0.01, target_bins=32, width=0.5, length=0.6),
    ),
    "large": (
        Config(whitening=0.01, width=0.5, length=0.6),
        Config(whitening=0.01, contrasts=True, width=0.5, length=0.6, gain_rate=4, decay=2),
        Config(whitening=0.01, target_bins=32, width=0.5, length=0.6),
        Config(bins=48, width=0.67, length=0.6, gain_rate=6, decay=2),
        Config(whitening=0.01, width=0.5, depth=3, length=1.2),
        Config(bins=0, target_bins=1024, width=0.5, length=0.5),
        Config(width=0.5, length=0.6, decay=2, input_dropout=0.2),
        Config(bins=48, width=0.5, length=0.6, rate=0.5, input_rate=0.5),
        Config(whitening=0.01, width=0.67, depth=3, length=0.8, early_stopping=False),
        Config(bins=0, whitening=0.001, width=0.67, length=0.6, decay=3),
    ),
}
