"""Describes pi to a launcher."""

import re
from collections.abc import Mapping

from cotal.hosts.host import Dialog, LaunchSpec, Program, as_list, check_choice, settings_folder
from cotal.hosts.sidecar.launch import PROVIDER_VARIABLES, SidecarHost
from cotal.wire.errors import CotalError
from cotal.wire.names import quote

THINKING_LEVELS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")

_SETTINGS_FILES = ("settings.json", "models.json", "auth.json", "mcp.json")
_REFERENCE = re.compile(r"\$\{?([A-Za-z_][A-Za-z0-9_]*)")


class Pi(SidecarHost):
    name = command = title = "pi"
    install = "npm install -g @earendil-works/pi-coding-agent@latest"  # without a tag, an old Node gets an old pi
    oldest = tested = (1, 11, 0)
    driver = "cotal.hosts.pi.drive"
    supports = frozenset({"model", "variant", "prompt", "options", "fork", "continue"})
    inherits = ("PI_*", *PROVIDER_VARIABLES)
    withholds = ("PI_CODING_AGENT", "PI_SESSION_*", "PI_PROVIDER", "PI_MODEL", "PI_REASONING_LEVEL")
    dialogs = (Dialog("Trust project folder?", "whether you trust this folder"),)

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        folder = settings_folder(environ, "PI_CODING_AGENT_DIR", ".pi/agent")
        files = [file for name in _SETTINGS_FILES if (file := folder / name).is_file()]
        text = "".join(file.read_text("latin-1") for file in files)
        return (*self.inherits, *_REFERENCE.findall(text), *(["AWS_*"] if "amazon-bedrock" in text else []))

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:
        given = [spec.model, spec.resume and spec.resume.session, *spec.options.values()]
        for value in (item for option in given for item in as_list(option)):
            if isinstance(value, str) and value.startswith(("-", "@")):  # pi does not take --flag=value
                raise CotalError(f"pi would read {quote(value)} as a flag or a file; leave out its first character.")
        check_choice(self, "thinking level", spec.variant, THINKING_LEVELS)
