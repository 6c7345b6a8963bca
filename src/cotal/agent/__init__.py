"""One running peer: connection, inbox and presence."""
