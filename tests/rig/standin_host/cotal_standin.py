"""A host with no model, registered through the entry point as a third party's would be."""

import sys
from pathlib import Path
from typing import ClassVar

import msgspec

from cotal.hosts.host import Dialog, Host, Launch
from cotal.wire.rights import LEVELS


class StandIn(Host):
    name = "standin"
    title = "The stand-in"
    command = sys.executable
    install = "nothing"
    inherits = ("STANDIN_*",)
    supports = frozenset(
        {"model", "variant", "prompt", "options", "fork", "continue", "mcp_servers", "permission_mode"}
    )
    modes: ClassVar = {level: f"mode-{level}" for level in LEVELS}
    dialogs = (Dialog("Trust this stand-in?", "whether to trust it"),)

    def launch(self, spec, program, environ):
        script = str(Path(__file__).with_name("standin_agent.py"))
        return Launch((program.path, script, spec.write("spec.json", msgspec.json.encode(spec))))
