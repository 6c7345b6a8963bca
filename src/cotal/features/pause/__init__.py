"""Pause: stopping agents from spending, and letting them go on."""

COMMANDS = {
    "Run a team": {
        "pause": "stop agents at their next tool boundary, and keep their mail",
        "unpause": "let paused agents go on",
    },
    "When nothing comes back": {"wake": "continue a turn that failed, or release held wakes"},
}
