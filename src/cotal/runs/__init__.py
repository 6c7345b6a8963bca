"""Cotal Lang's effects on a live mesh, and the journal's storage."""
