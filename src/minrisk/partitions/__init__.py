"""Data in parts, of which only a few are in memory here: on this disk, or on a Dask cluster."""

from minrisk.partitions.base import Partitions
from minrisk.partitions.local import LocalPartitions

__all__ = ["LocalPartitions", "Partitions"]
