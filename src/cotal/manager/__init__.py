"""Starts, watches and stops agents."""
