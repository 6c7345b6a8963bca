"""A toy feature with one of each part, to copy from."""

COMMANDS = {"Watch and talk": {"greet": "have the mesh say hello"}}
