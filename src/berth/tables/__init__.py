"""Reading tables as people, dashboards and spreadsheets save them."""

from berth.tables.columns import Columns, Formats, read_columns
from berth.tables.rows import MAX_BYTES

__all__ = ["MAX_BYTES", "Columns", "Formats", "read_columns"]
