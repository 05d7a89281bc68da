"""Translations of ATen ops. Importing a module fills in its rows of the table."""

from . import (
    creation,
    elementwise,
    grouped,
    indexing,
    layers,
    quantized,
    reductions,
    sequences,
    views,
    windows,
)
from .table import TRANSLATIONS, Result, translation_of

__all__ = [
    "TRANSLATIONS",
    "Result",
    "creation",
    "elementwise",
    "grouped",
    "indexing",
    "layers",
    "quantized",
    "reductions",
    "sequences",
    "translation_of",
    "views",
    "windows",
]
