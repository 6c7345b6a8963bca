"""Gemini CLI as a person has it after signing in with a key and trusting their project."""

import json

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.variant import Variant


def configure(home: Home, model: Model) -> None:
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-flash"},  # the default asks a second model which one to use
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    home.write(home.path / ".gemini/settings.json", json.dumps(settings))
    home.write(home.path / ".gemini/trustedFolders.json", json.dumps({str(home.project): "TRUST_FOLDER"}))
    home.env |= {"GEMINI_API_KEY": "made-up-for-tests", "GOOGLE_GEMINI_BASE_URL": model.url}


VARIANTS = [
    Variant(
        pin="gemini",
        agent="gemini",
        configure=configure,
        settings=(".gemini/settings.json",),
        flags=("--model", "gemini-2.5-pro", "--opt", "approval-mode=auto_edit"),
        obeyed=lambda request: request.model == "gemini-2.5-pro",
        risky=call("run_shell_command", command="touch risky.txt"),
        approve="2\r",
        no_compaction="no command to compact",
        approval_shows="Type 1 to",
        write=lambda path: call("write_file", file_path=path, content="x"),
        stops_writes=False,
        retries_for_minutes=True,
    )
]
