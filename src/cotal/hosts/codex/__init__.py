"""Codex, through its app server, with its own terminal UI attached to the same thread."""
