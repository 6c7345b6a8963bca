"""pi as a person has it with a provider of their own, whose key is in a variable that their config names."""

import json

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.terminal import ENTER, UP
from tests.rig.variant import Variant

OWN = "The person's own standing instructions."


def configure(home: Home, model: Model) -> None:
    provider = {
        "baseUrl": f"{model.url}/v1",
        "apiKey": "$SCRIPTED_KEY",
        "api": "openai-completions",
        "models": [{"id": "m1"}, {"id": "m2", "reasoning": True}],
    }
    settings = {"defaultProvider": "scripted", "defaultModel": "m1", "retry": {"enabled": False}}
    settings["compaction"] = {"keepRecentTokens": 1}  # or a test's conversation is too short to compact
    home.write(home.path / ".pi/agent/models.json", json.dumps({"providers": {"scripted": provider}}))
    home.write(home.path / ".pi/agent/settings.json", json.dumps(settings))
    home.write(home.path / ".pi/agent/APPEND_SYSTEM.md", OWN)
    home.env |= {"SCRIPTED_KEY": "made-up-for-tests", "PI_OFFLINE": "1"}


VARIANTS = [
    Variant(
        pin="pi",
        agent="pi",
        configure=configure,
        settings=(".pi/agent/models.json", ".pi/agent/APPEND_SYSTEM.md"),
        flags=("--model", "scripted/m2", "--variant", "high", "--opt", "exclude-tools=edit"),
        obeyed=lambda r: (
            (r.model, r.body["reasoning_effort"]) == ("m2", "high") and "edit" not in r.tools and OWN in r.system
        ),
        write=lambda path: call("write", path=path, content="x"),
        clear="/new",
        undo=("/tree", ENTER, UP, UP, ENTER, ENTER),
    )
]
