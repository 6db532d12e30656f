"""Reads the layouts that datasets come in, each into a table of rows."""

from kerasda.data.readers.layouts import read_table

__all__ = ["read_table"]
