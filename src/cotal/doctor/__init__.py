"""Finds out what is wrong with a machine, a mesh or an agent, and names the fix."""
