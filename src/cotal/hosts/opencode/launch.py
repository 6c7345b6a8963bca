"""Describes OpenCode to a launcher, and builds the config that a launch lays over the user's own."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import msgspec

from cotal.hosts.host import LaunchSpec, Program, check_choice, settings_folder
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES, TOOL_SECONDS, SidecarHost
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.rights import LEVELS

CONFIG = "OPENCODE_CONFIG_CONTENT"

_REFERENCE = re.compile(r"\{env:([A-Za-z_][A-Za-z0-9_]*)\}")
_BEDROCK = re.compile(r'"amazon-bedrock(/|"\s*:)')  # as a model's provider or a configured one, not a disabled one
# No braces: OpenCode replaces {file:PATH} and {env:NAME} anywhere in its config, and a peer may name the model.
_MODEL = re.compile(r"[^\s{}#/]+/[^\s{}#]+")
_VARIANT = re.compile(r"[^\s{}#]+")
_SESSION = re.compile(r"ses\w+", re.ASCII)
_PERMISSIONS = {
    "read": {"edit": "deny", "bash": "ask"},
    "ask": {"edit": "ask", "bash": "ask"},
    "edit": {"edit": "allow", "bash": "ask"},
    "full": {"edit": "allow", "bash": "allow"},
}


class OpenCode(SidecarHost):
    name = command = "opencode"
    title = "OpenCode"
    install = "npm install -g opencode-ai@latest"
    oldest = (1, 19, 5)
    tested = (2, 2, 5)
    driver = "cotal.hosts.opencode.drive"
    supports = frozenset({"model", "variant", "prompt", "options", "fork", "continue", "permission_mode"})
    modes: ClassVar = {level: level for level in LEVELS}
    inherits = ("OPENCODE_*", "npm_config_offline", "npm_config_registry", *PROVIDER_VARIABLES)
    withholds = ("OPENCODE_SERVER_*", "OPENCODE_PID", "OPENCODE_SESSION*")

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        usual = settings_folder(environ, "XDG_CONFIG_HOME", ".config") / "opencode"
        folders = [usual, *map(Path, filter(None, [environ.get("OPENCODE_CONFIG_DIR")]))]
        files = [
            Path(environ.get("OPENCODE_CONFIG", "")),
            *(file for folder in folders for file in folder.glob("*.json*")),
        ]
        texts = [environ.get(CONFIG, ""), *(file.read_text("latin-1") for file in files if file.is_file())]
        text = "\n".join(texts)
        return (*self.inherits, *_REFERENCE.findall(text), *(["AWS_*"] if _BEDROCK.search(text) else []))

    def untested(self, program: Program) -> str | None:
        if self.oldest < program.version < (2,):
            return f"OpenCode {'.'.join(map(str, program.version))} is newer than the tested 1.19.5"
        return super().untested(program)

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        if (2,) <= program.version < (2, 2, 5):
            raise CotalError(
                "Cotal needs 2.2.5 or newer of OpenCode 2; update it with `npm install -g @opencode/cli@latest`.",
                "failed-precondition",
            )
        if spec.model and not _MODEL.fullmatch(spec.model):
            raise CotalError(
                f"OpenCode's models are named PROVIDER/MODEL, not {quote(spec.model)}; see `opencode models`."
            )
        if spec.variant and not _VARIANT.fullmatch(spec.variant):
            raise CotalError(f"{quote(spec.variant)} is not a variant; name one such as high, max or low.")
        if spec.resume and not _SESSION.fullmatch(spec.resume.session):
            raise CotalError(f"{quote(spec.resume.session)} is not an OpenCode session; see `opencode session list`.")
        check_choice(self, "permission mode", spec.permission_mode, _PERMISSIONS)
        if reserved := spec.options.keys() & {"model", "variant"}:
            raise CotalError(f"`{min(reserved)}` cannot be a launch option; pass --{min(reserved)} instead.")
        _user_config(environ)


def config(spec: LaunchSpec, program: Program, mcp_command: Sequence[str], environ: Mapping[str, str]) -> str:
    """Returns the launch's config, in a form that both versions read and merge over the user's files."""
    server = {"type": "local", "command": tuple(mcp_command), "enabled": True, "timeout": TOOL_SECONDS * 1000}
    if program.version >= (2,):
        server["codemode"] = False  # or the model reaches the tools only by writing code
    chosen = {key: value for key, value in (("model", spec.model), ("variant", spec.variant)) if value}
    ours = {
        "mcp": {"cotal": server},
        "permission": {**_PERMISSIONS.get(spec.permission_mode or "", {}), "cotal_*": "allow", **_deny_rules(spec)},
        "plugins" if program.version >= (2,) else "plugin": [Path(__file__).with_name("plugin").as_uri()],
        "instructions": [spec.write("persona.md", spec.persona)],
        "agent": {"build": spec.options | chosen},  # what the terminal UI starts a new session with
        **({"model": spec.model} if spec.model else {}),
        **({"default_agent": "build"} if spec.options else {}),
    }
    return msgspec.json.encode(_merged(_user_config(environ), ours)).decode()


def _deny_rules(spec: LaunchSpec) -> dict[str, object]:
    """Denies the folders under keys of our own. Under the plain key, a map would replace the user's `ask` or `deny`."""
    denied = {f"*{words}/*": "deny" for words in spec.denied_words}
    return dict.fromkeys(("external_directory*", "read*", "bash*", "shell*"), denied) if denied else {}


def _user_config(environ: Mapping[str, str]) -> dict[str, Any]:
    """Reads the config that the user has put in the variable that ours goes in."""
    try:
        settings = msgspec.json.decode(environ.get(CONFIG) or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise CotalError(f"Cotal adds to {CONFIG}, so it must be a plain JSON object ({error}).") from error
    return settings | ({"permission": {"*": rule}} if isinstance(rule := settings.get("permission"), str) else {})


def _merged(base: Any, overlay: Any) -> Any:
    """Merges maps by key and joins lists. For any other value, `overlay` wins."""
    if isinstance(base, dict) and isinstance(overlay, dict):
        return base | {key: _merged(base.get(key), value) for key, value in overlay.items()}
    return base + overlay if isinstance(base, list) and isinstance(overlay, list) else overlay
