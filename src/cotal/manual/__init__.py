"""The documentation that ships with this version: its index, its pages and a search."""
