"""Sets up the demo's project and mesh in a temporary folder, and takes both away again."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cotal.daemon import lifecycle
from cotal.demo import project
from cotal.demo.host import PACE, Scripted
from cotal.system.programs import write_alias
from cotal.wire.cards import ChannelCard
from cotal.wire.registry import Cards
from cotal.workspace.files import write_text
from cotal.workspace.git import Git
from cotal.workspace.meshes import Mesh
from cotal.workspace.personas import Persona, persona_folder, render_persona
from cotal.workspace.trust import rights_privilege

CARDS = Cards(channels={"general": ChannelCard(description="Plans and decisions. Every agent here is a script.")})
_ROLES = {"planner": "planner", "backend": "builder", "frontend": "builder", "reviewer": "reviewer"}
# These override the person's own settings, which could ask for a signature or run a hook.
_GIT_SETTINGS = {
    "user.name": "Cotal demo",
    "user.email": "demo@example.com",
    "commit.gpgSign": "false",
    "core.hooksPath": os.devnull,
}


def _make_repository(root: Path) -> None:
    project.write_files(root, project.FIRST)
    git = Git(root)
    git("init", "--initial-branch=main", "--template=")
    for key, value in _GIT_SETTINGS.items():
        git("config", key, value)
    project.commit_all(root, "List orders")


def _write_personas(root: Path) -> None:
    for name, role in _ROLES.items():
        persona = Persona(
            name=name,
            role=role,
            agent=Scripted.name,
            model="no-model",
            description="A script, with no model behind it.",
            capabilities=("spawn",) if name == "planner" else (),
            subscribe=tuple(CARDS.channels),
            allow_publish=tuple(CARDS.channels),
        )
        write_text(file := persona_folder(root) / f"{name}.md", render_persona(persona))
        rights_privilege(root, file, persona).approve()


def _register_host(folder: Path) -> None:
    """Registers the host as an installed package would, for processes with `folder` on their import path."""
    info = folder / "cotal_demo-0.dist-info"
    write_text(info / "METADATA", "Metadata-Version: 2.1\nName: cotal-demo\nVersion: 0\n")
    write_text(info / "entry_points.txt", f"[cotal.hosts]\n{Scripted.name} = {Scripted.__module__}:Scripted\n")


@contextlib.contextmanager
def temporary_mesh(pace: float) -> Iterator[Mesh]:
    """Starts the demo's mesh, and points this process's environment at it and away from the user's own."""
    with tempfile.TemporaryDirectory(prefix="cotal-demo-") as temporary:
        folder = Path(temporary).resolve()
        for name in [name for name in os.environ if name.startswith("COTAL_") and name != "COTAL_NATS_SERVER"]:
            del os.environ[name]
        imports = os.pathsep.join(filter(None, (str(folder / "plugins"), os.environ.get("PYTHONPATH"))))
        os.environ.update(COTAL_HOME=str(folder / "home"), XDG_CONFIG_HOME=str(folder / "config"), PYTHONPATH=imports)
        os.environ[PACE] = str(pace)
        _register_host(folder / "plugins")
        # So that the landing's check is a short command, and runs this Python.
        (commands := folder / "bin").mkdir()
        write_alias(commands / "python", sys.executable)
        os.environ["PATH"] = os.pathsep.join([str(commands), *os.get_exec_path()])
        write_text(folder / "config/cotal/config.json", json.dumps({"land": {"check": project.CHECK}}))
        _write_personas(folder / "shop")
        _make_repository(folder / "shop")
        mesh = Mesh(space="demo", root=str(folder / "shop"))
        try:
            yield lifecycle.up(mesh, 0)[0]  # any free port, since a mesh of the user's own may want the usual one
        finally:
            lifecycle.down(mesh)
