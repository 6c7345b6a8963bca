"""Search: finding past messages by their words."""

COMMANDS = {
    "Watch and talk": {"search": "find past messages by their words"},
}
