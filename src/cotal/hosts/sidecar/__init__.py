"""The connector as a host's parent process, for hosts that are driven from outside or through a relay."""
