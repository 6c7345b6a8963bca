"""Cotal Lang: checker, interpreter, replay and simulator. No I/O."""
