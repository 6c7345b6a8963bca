"""Starts Hermes with our plugin, and with no change to the user's home.

A home of our own would need a copy of the user's login, whose tokens change as they are used. So Hermes keeps its
home, and is pointed at a folder of bundled plugins that holds links to its own ones and to ours.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from cotal.hosts.host import Dialog, Launch, LaunchSpec, Program, check_choice, settings_folder
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES, SidecarHost
from cotal.hosts.version_probe import probe_output
from cotal.system.files import link
from cotal.wire.errors import CotalError

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra")
PLUGINS = "HERMES_BUNDLED_PLUGINS"

_BEDROCK = re.compile(r"""^[ -]*provider: *["']?(aws|amazon|bedrock)\b""", re.MULTILINE)
_REFERENCE = re.compile(r"""(?:\$\{|key_env["']?\s*:\s*["']?)([A-Za-z_][A-Za-z0-9_]*)""")


class Hermes(SidecarHost):
    name = command = "hermes"
    title = "Hermes"
    install = "uv tool install --upgrade hermes-agent"
    oldest = tested = (0, 19, 0)
    driver = "cotal.hosts.hermes.drive"
    supports = frozenset({"model", "variant", "prompt", "fork", "continue"})
    inherits = ("HERMES_*", "TERMINAL_*", "NOUS_*", "GLM_*", "DASHSCOPE_*", "OLLAMA_*", "LM_*", *PROVIDER_VARIABLES)
    withholds = (
        *("HERMES_SESSION_*", "HERMES_TUI*", "HERMES_KANBAN_*", "HERMES_INTERACTIVE", "HERMES_YOLO_MODE"),
        *("HERMES_EPHEMERAL_SYSTEM_PROMPT", "TERMINAL_CWD"),
    )
    dialogs = (Dialog("Run setup now?", "to be set up with a model provider"),)

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        home = settings_folder(environ, "HERMES_HOME", ".hermes")
        files = [*home.glob("config.yaml"), *home.glob("profiles/*/config.yaml")]
        text = "\n".join(file.read_text("latin-1") for file in files)
        return (*self.inherits, *_REFERENCE.findall(text), *(["AWS_*"] if _BEDROCK.search(text) else []))

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        check_choice(self, "reasoning effort", spec.variant, EFFORTS)
        if environ.get("HERMES_SAFE_MODE"):
            raise CotalError("HERMES_SAFE_MODE keeps Hermes from loading Cotal's plugin; unset it.")
        self._bundled_plugins(program, environ)

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        folder = Path(spec.folder, "plugins")
        folder.mkdir(exist_ok=True)
        bundled = {entry.name: entry.resolve() for entry in self._bundled_plugins(program, environ).iterdir()}
        for name, target in (bundled | {"cotal": Path(__file__).with_name("plugin")}).items():
            with suppress(FileExistsError):
                link(folder / name, target)
        return msgspec.structs.replace(super().launch(spec, program, environ), env={PLUGINS: str(folder)})

    def _bundled_plugins(self, program: Program, environ: Mapping[str, str]) -> Path:
        """Finds the folder of the plugins that come with Hermes."""
        if PLUGINS in environ:
            return Path(environ[PLUGINS])
        output = probe_output(self, program.path, "--version", environ)
        if not (match := re.search(r"^Install directory: (.+)$", output, re.MULTILINE)):
            raise CotalError(f"Hermes does not say where it is installed; set {PLUGINS} to its `plugins` folder.")
        return Path(match[1], "plugins")
