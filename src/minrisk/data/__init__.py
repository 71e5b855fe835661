"""A user's rows with their targets: one partition in memory, or many that are streamed."""

from minrisk.data.dataset import Dataset
from minrisk.data.part import Part

__all__ = ["Dataset", "Part"]
