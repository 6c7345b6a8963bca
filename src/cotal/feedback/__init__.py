"""Feedback about Cotal: the report, where it goes, and a server that takes it in."""
