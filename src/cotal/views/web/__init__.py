"""The dashboard: the read model, served to a browser on this machine."""
