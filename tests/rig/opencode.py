"""OpenCode 1 or 2 as a person has it once they have set up a provider. Both read the same file."""

import json

from tests.rig.home import Home
from tests.rig.model import Model


def configure(home: Home, model: Model) -> None:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{model.url}/v1", "apiKey": "made-up-for-tests"},
        "models": {"m1": {}, "m2": {"reasoning": True, "variants": {"high": {"reasoningEffort": "high"}}}},
    }
    config = {
        "$schema": "https://opencode.ai/config.json",  # OpenCode adds it to a file that lacks it
        "provider": {"scripted": provider},
        "model": "scripted/m1",
        "permission": {"edit": "ask"},
        "autoupdate": False,
    }
    home.write(home.path / ".config/opencode/opencode.json", json.dumps(config))
    home.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}
