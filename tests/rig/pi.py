"""pi as a person has it with a provider of their own, whose key is in a variable that their config names."""

import json

from tests.rig.home import Home
from tests.rig.model import Model


def configure(home: Home, model: Model) -> None:
    provider = {
        "baseUrl": f"{model.url}/v1",
        "apiKey": "$SCRIPTED_KEY",
        "api": "openai-completions",
        "models": [{"id": "m1"}, {"id": "m2", "reasoning": True}],
    }
    settings = {"defaultProvider": "scripted", "defaultModel": "m1", "retry": {"enabled": False}}
    home.write(home.path / ".pi/agent/models.json", json.dumps({"providers": {"scripted": provider}}))
    home.write(home.path / ".pi/agent/settings.json", json.dumps(settings))
    home.write(home.path / ".pi/agent/APPEND_SYSTEM.md", "The person's own standing instructions.")
    home.env |= {"SCRIPTED_KEY": "made-up-for-tests", "PI_OFFLINE": "1"}
