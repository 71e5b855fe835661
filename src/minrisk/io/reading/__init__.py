"""From a file as people save it to a typed frame: bytes, then cells, then values."""

from minrisk.io.reading.options import Options
from minrisk.io.reading.reader import TableReader
from minrisk.io.reading.roles import Trained

__all__ = ["Options", "TableReader", "Trained"]
