"""Hermes as a person has it after its set-up: a provider in their config, and its key in their .env."""

import json

from tests.rig.home import Home
from tests.rig.model import Model


def configure(home: Home, model: Model) -> None:
    config = {
        "model": {"provider": "custom:scripted", "default": "m1", "context_length": 400_000},
        "custom_providers": [{"name": "scripted", "base_url": f"{model.url}/v1", "key_env": "SCRIPTED_KEY"}],
        "agent": {"api_max_retries": 1},
        "approvals": {"mode": "manual"},  # the default asks a model to judge each command
        # Each of these would try a download, and wait for it.
        "security": {"allow_lazy_installs": False, "tirith_enabled": False},
        "model_catalog": {"enabled": False},
    }
    home.write(home.path / ".hermes/config.yaml", json.dumps(config))
    home.write(home.path / ".hermes/.env", "SCRIPTED_KEY=made-up-for-tests\n")
