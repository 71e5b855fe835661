"""From a user's table to the matrix that a hypothesis sees."""

from minrisk.encoding.encoder import TableEncoder
from minrisk.encoding.table import Table, as_table

__all__ = ["Table", "TableEncoder", "as_table"]
