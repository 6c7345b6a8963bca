"""Claude Code as a person has it after their first run, but with a made-up key and a scripted model."""

import json

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.variant import FRUIT_QUESTION, Variant

KEY = "sk-ant-made-up-for-tests-0123456789abcdefghij"


def configure(home: Home, model: Model, *, trusted: bool = True) -> None:
    state = {
        "hasCompletedOnboarding": True,
        "hasSeenAutoDefaultNudge": True,
        "customApiKeyResponses": {"approved": [KEY[-20:]]},
        "projects": {home.project.as_posix(): {"hasTrustDialogAccepted": trusted}},
    }
    home.write(home.path / ".claude.json", json.dumps(state))
    # The default mode asks a model to judge each tool call.
    home.write(home.path / ".claude/settings.json", json.dumps({"permissions": {"defaultMode": "default"}}))
    home.env |= {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": model.url,
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "CLAUDE_CODE_TMPDIR": str(home.root / "tmp"),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


VARIANTS = [
    Variant(
        pin="claude",
        agent="claude",
        configure=configure,
        settings=(".claude/settings.json",),
        flags=("--model", "opus", "--variant", "low", "--opt", "disallowedTools=WebSearch"),
        obeyed=lambda r: (
            "opus" in r.model and r.body["output_config"]["effort"] == "low" and "WebSearch" not in r.tools
        ),
        risky=call("Bash", command="touch risky"),
        approval_shows="Do you want to proceed?",
        write=lambda path: call("Write", file_path=path, content="x"),
        question=call("AskUserQuestion", questions=[FRUIT_QUESTION | {"multiSelect": False}]),
        clear="/clear",
    )
]
