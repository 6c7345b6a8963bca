"""jcode, GitHub Copilot CLI, Qwen Code and Kimi Code, as a person has each with a provider of their own."""

import json
from functools import partial

from tests.rig.home import Home
from tests.rig.model import Model
from tests.rig.script import call
from tests.rig.variant import Variant

KEY = "made-up-for-tests"


def configure_jcode(home: Home, model: Model) -> None:
    config = f"""
        [provider]
        default_provider = "scripted"
        default_model = "m1"

        [providers.scripted]
        type = "openai-compatible"
        base_url = "{model.url}/v1"
        api_key_env = "SCRIPTED_KEY"
        env_file = "scripted.env"
        default_model = "m1"
        models = [{{ id = "m1", context_window = 400000 }}, {{ id = "m2", context_window = 400000 }}]
    """
    home.write(home.path / ".jcode/config.toml", config)
    home.write(home.path / ".jcode/mcp.json", json.dumps({"mcpServers": {}}))
    home.write(home.path / ".config/jcode/scripted.env", f"SCRIPTED_KEY={KEY}\n")


def configure_copilot(home: Home, model: Model) -> None:
    home.env |= {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1", "COPILOT_MODEL": "m1"}


def configure_qwen(home: Home, model: Model) -> None:
    settings = {
        "security": {"auth": {"selectedType": "openai"}},
        "privacy": {"usageStatisticsEnabled": False},
        "tools": {"approvalMode": "default"},  # the default asks a model to judge each command
        "memory": {"enableManagedAutoMemory": False},  # a second agent that would play the same script
    }
    home.write(home.path / ".qwen/settings.json", json.dumps(settings))
    home.env |= {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_MODEL": "m1"}


def configure_kimi(home: Home, model: Model) -> None:
    config = f"""
        default_model = "m1"
        telemetry = false
        providers.scripted = {{ type = "openai", base_url = "{model.url}/v1", api_key = "{KEY}" }}
        models.m1 = {{ provider = "scripted", model = "m1", max_context_size = 400000 }}
        models.m2 = {{ provider = "scripted", model = "m2", max_context_size = 400000 }}
    """
    home.write(home.path / ".kimi-code/config.toml", config)


_variant = partial(
    Variant,
    flags=("--model", "m2"),
    obeyed=lambda request: request.model == "m2",
    approve="1\r",
    approval_shows="Type 1 to",
    stops_writes=False,
    counts_tokens=False,
)

VARIANTS = [
    _variant(
        pin="jcode",
        agent="jcode",
        configure=configure_jcode,
        settings=(".jcode/config.toml", ".jcode/mcp.json"),
        write=lambda path: call("write", file_path=path, content="x", intent="Write a file"),
        reopens=False,
        no_compaction="no command to compact",
    ),
    _variant(
        pin="copilot",
        agent="copilot",
        configure=configure_copilot,
        settings=(),
        flags=("--model", "claude-sonnet-4.6", "--variant", "high", "--opt", "excluded-tools=sql"),
        obeyed=lambda r: "sonnet-4.6" in r.model and r.body["reasoning_effort"] == "high" and "sql" not in r.tools,
        risky=call("bash", command="touch risky.txt", description="Touch risky.txt"),
        write=lambda path: call("create", path=path, file_text="x"),
        counts_tokens=True,
    ),
    _variant(
        pin="qwen",
        agent="qwen",
        configure=configure_qwen,
        settings=(),  # it adds a version number to the file by itself
        risky=call("run_shell_command", command="touch risky.txt"),
        approve="3\r",
        retries_for_minutes=True,
        counts_tokens=True,
        no_compaction="not beneficial",  # it tries, and sees that the scripted model's 15 tokens have not shrunk
        write=lambda path: call("write_file", file_path=path, content="x"),
    ),
    _variant(
        pin="kimi",
        agent="kimi",
        configure=configure_kimi,
        settings=(".kimi-code/config.toml",),
        risky=call("Bash", command="touch risky.txt"),
        retries_for_minutes=True,
        write=lambda path: call("Write", path=path, content="x"),
    ),
]
