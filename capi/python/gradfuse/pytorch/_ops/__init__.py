"""Translations of ATen ops. Importing a module fills in its rows of the table."""

from . import creation, elementwise, indexing, reductions, views
from .table import CHEAP, TRANSLATIONS, Result

__all__ = [
    "CHEAP",
    "TRANSLATIONS",
    "Result",
    "creation",
    "elementwise",
    "indexing",
    "reductions",
    "views",
]
