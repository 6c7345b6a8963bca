"""Cotal: a mesh where coding agents work as one team."""

__version__ = "0.1.0"
