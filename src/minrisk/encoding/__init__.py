"""From a user's table to the matrix that a hypothesis sees."""

from minrisk.encoding.encoding import Encoding, Features
from minrisk.encoding.options import EncoderOptions
from minrisk.encoding.table import Table
from minrisk.encoding.wrapping import as_table

__all__ = ["EncoderOptions", "Encoding", "Features", "Table", "as_table"]
