"""OpenCode 1 or 2 as a person has it once they have set up a provider. Both read the same file."""

import json

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.terminal import ENTER, ESC
from tests.rig.variant import FRUIT_QUESTION, Variant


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


def configure_acp(home: Home, model: Model) -> None:
    """Sets OpenCode up through ACP, where it stands for the agents that Cotal knows nothing else about."""
    configure(home, model)
    program = home.write(home.path / "my agent", '#!/bin/sh\nexec opencode acp "$@"\n')
    program.chmod(0o700)
    home.env["COTAL_ACP_BIN"] = str(program)


def _variant(pin: str, path: str) -> Variant:
    return Variant(
        pin=pin,
        agent="opencode",
        configure=configure,
        settings=(".config/opencode/opencode.json",),
        flags=("--model", "scripted/m2", "--variant", "high", "--opt", "prompt=Set by an option."),
        obeyed=lambda r: (r.model, r.body["reasoning_effort"]) == ("m2", "high") and "Set by an option." in r.system,
        interrupt=(("esc interrupt", ESC), ("again to interrupt", ESC)),
        risky=call("write", **{path: "risky.txt"}, content="x"),
        approval_shows="Allow once",
        undo=("/undo", ENTER),
        retries_for_minutes=pin == "opencode2",
        question=call("question", questions=[FRUIT_QUESTION]),
        write=lambda file: call("write", **{path: file}, content="x"),
    )


VARIANTS = [
    _variant("opencode1", "filePath"),
    _variant("opencode2", "path"),
    Variant(
        pin="opencode1",
        agent="acp",
        configure=configure_acp,
        settings=(".config/opencode/opencode.json",),
        flags=("--model", "scripted/m2", "--variant", "high", "--opt", "args=--log-level ERROR"),
        obeyed=lambda r: (r.model, r.body["reasoning_effort"]) == ("m2", "high"),
        risky=call("write", filePath="risky.txt", content="x"),
        approve="1\r",
        approval_shows="Type 1 to",
        no_compaction="no command to compact",
        stops_writes=False,
        repeats_mail=True,
    ),
]
