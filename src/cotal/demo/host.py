"""The host of the demo's agents. Only the demo's own mesh knows it, so `cotal go` can never pick it."""

import sys
from collections.abc import Mapping

from cotal.hosts.host import Host, Launch, LaunchSpec, Program
from cotal.workspace.children import python_module

PACE = "COTAL_DEMO_PACE"  # seconds for one beat of the script


class Scripted(Host):
    name = "scripted"
    title = "The demo's script"
    command = sys.executable
    install = "cotal demo"
    supports = frozenset({"model"})
    inherits = (PACE,)

    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        return Launch(python_module("cotal.demo.actor"))
