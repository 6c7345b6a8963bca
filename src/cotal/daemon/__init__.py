"""Assembles and runs the registry and a manager."""
