"""Endpoints: describing, calling and serving typed commands by name."""

COMMANDS = {
    "Set-up and integration": {
        "describe": "list an endpoint's commands",
        "invoke": "call an endpoint's command",
    },
}
