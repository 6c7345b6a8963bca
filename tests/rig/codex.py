"""Codex as a person has it with a provider of their own, whose key is in a variable that their config names."""

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.terminal import ENTER, ESC
from tests.rig.variant import Variant

OWN = "The person's own standing instructions."


def configure(home: Home, model: Model) -> None:
    config = f"""
        model_provider = "scripted"
        developer_instructions = "{OWN}"
        check_for_update_on_startup = false
        analytics.enabled = false
        features = {{ plugins = false, apps = false }}
        tui.screen_reader_detection_done = true

        [model_providers.scripted]
        name = "scripted"
        base_url = "{model.url}/v1"
        env_key = "SCRIPTED_KEY"
        wire_api = "responses"
        request_max_retries = 0
        stream_max_retries = 0
    """
    home.write(home.path / ".codex/config.toml", config)
    home.env["SCRIPTED_KEY"] = "made-up-for-tests"


VARIANTS = [
    Variant(
        pin="codex",
        agent="codex",
        configure=configure,
        settings=(".codex/config.toml",),
        # A model from its catalog, because with those Codex hides MCP tools unless it is told otherwise.
        flags=("--model", "gpt-6.3-astra", "--variant", "high", "--opt", "model_verbosity=high"),
        obeyed=lambda r: (
            (r.model, r.body["reasoning"]["effort"], r.body["text"]["verbosity"]) == ("gpt-6.3-astra", "high", "high")
            and OWN in r.system
        ),
        risky=call("apply_patch", freeform="*** Begin Patch\n*** Add File: risky\n+x\n*** End Patch\n"),
        approval_shows="Yes, proceed",
        write=lambda path: call("apply_patch", freeform=f"*** Begin Patch\n*** Add File: {path}\n+x\n*** End Patch\n"),
        clear="/new",
        undo=(ESC, ESC, ENTER),
    )
]
