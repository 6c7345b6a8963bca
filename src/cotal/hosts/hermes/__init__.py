"""Hermes: its classic terminal UI, with a plugin that relays to the connector."""
