"""Prepares a network for int8, so that both converters get the same well-behaved graph."""

from kerasda_export.int8.repair import Repaired, Repairer

__all__ = ["Repaired", "Repairer"]
