"""Translations of ATen ops. Importing a module fills in its rows of the table."""

from . import creation, elementwise, grouped, indexing, reductions, sequences, views
from .table import CHEAP, TRANSLATIONS, Result, translation_of

__all__ = [
    "CHEAP",
    "TRANSLATIONS",
    "Result",
    "creation",
    "elementwise",
    "grouped",
    "indexing",
    "reductions",
    "sequences",
    "translation_of",
    "views",
]
