"""Amounts whose whole weights count what they are the mean of, and not copies of them."""

from dataclasses import replace

from minrisk.losses import Loss
from minrisk.tables.dataset import Dataset, Partition


def with_mean_amounts(loss: Loss, data: Dataset) -> Dataset:
    """Under the Gamma and Tweedie losses, the mean of five claims is one outcome with a fifth of
    the variance, and not five alike."""
    if loss.link_name != "log" or not loss.family.has_dispersion:
        return data
    return data.described(_as_means)


def _as_means(part: Partition) -> Partition:
    if part.sampling.weights != "counts" or part.weights.max() <= 1:
        return part
    return replace(part, sampling=replace(part.sampling, weights="sampling"))
