"""Managed agents' terminals.

A small process, the holder, owns every pseudo-terminal, so an agent outlives the manager that started it. The manager,
`cotal attach` and a tmux window are all just its clients. Nothing here knows about the mesh.
"""
