"""The console: the read model drawn in a terminal."""
