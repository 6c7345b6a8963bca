"""Hermes as a person has it after its set-up: a provider in their config, and its key in their .env."""

import json

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.terminal import CTRL_C, ENTER
from tests.rig.variant import Variant

OWN = "The person's own standing instructions."


def configure(home: Home, model: Model) -> None:
    config = {
        "model": {"provider": "custom:scripted", "default": "m1", "context_length": 400_000},
        "custom_providers": [{"name": "scripted", "base_url": f"{model.url}/v1", "key_env": "SCRIPTED_KEY"}],
        "agent": {"api_max_retries": 1, "system_prompt": OWN},
        "approvals": {"mode": "manual"},  # the default asks a model to judge each command
        # Each of these would try a download, and wait for it.
        "security": {"allow_lazy_installs": False, "tirith_enabled": False},
        "model_catalog": {"enabled": False},
    }
    home.write(home.path / ".hermes/config.yaml", json.dumps(config))
    home.write(home.path / ".hermes/.env", "SCRIPTED_KEY=made-up-for-tests\n")


VARIANTS = [
    Variant(
        pin="hermes",
        agent="hermes",
        configure=configure,
        settings=(".hermes/config.yaml", ".hermes/.env"),
        flags=("--model", "m2", "--variant", "high"),
        obeyed=lambda r: (r.model, r.body["reasoning_effort"]) == ("m2", "high") and OWN in r.system,
        interrupt=(("", CTRL_C),),
        risky=call("terminal", command="rm -rf ./nothing-here"),
        approval_shows="Allow once",
        write=lambda path: call("write_file", path=path, content="x"),
        question=call("clarify", question="Which fruit?", choices=["Plum", "Quince"]),
        clear="/new now",
        undo=("/undo", ENTER, ENTER),
    )
]
