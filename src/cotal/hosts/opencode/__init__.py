"""OpenCode 1 and 2: a private server that the connector drives, with the terminal UI attached to it."""
