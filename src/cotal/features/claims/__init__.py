"""Claims: which agent is editing which file."""

COMMANDS = {
    "Watch and talk": {"claims": "list the files that agents are editing"},
}
