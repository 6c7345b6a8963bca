"""Codex as a person has it with a provider of their own, whose key is in a variable that their config names."""

from tests.rig.home import Home
from tests.rig.model import Model


def configure(home: Home, model: Model) -> None:
    config = f"""
        model_provider = "scripted"
        developer_instructions = "The person's own standing instructions."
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
