"""Receipts: what became of a message, and waiting for its answer."""

COMMANDS = {
    "Watch and talk": {"ask": "put a question to a peer or a role, and print the answer"},
    "When nothing comes back": {"receipts": "see whether mail was shown and answered, and if not, why"},
}
