"""Finds all that a project's files ask the operator to approve."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from cotal.wire.errors import CotalError
from cotal.wire.rights import Rights
from cotal.workspace.config import load_config, project_config
from cotal.workspace.manifest import MANIFEST_FILE, load_manifest
from cotal.workspace.personas import has_frontmatter, list_personas, load_persona
from cotal.workspace.trust import Privilege, launch_privileges, revoke, rights_privilege


def project_files(root: Path) -> list[Path]:
    personas = filter(has_frontmatter, list_personas(root).values())  # any other file asks for nothing
    return [file for file in (project_config(root), *personas, root / MANIFEST_FILE) if file.exists()]


def privileges_in(root: Path, file: Path) -> Iterator[Privilege]:
    if file.resolve() == project_config(root).resolve():
        yield from load_config(root).privileges()
    elif file.name == "config.json":
        raise CotalError(f"{file} is not this project's config.json: run `cotal trust` in the project that it is for.")
    elif file.suffix in (".json", ".yaml", ".yml"):
        yield from load_manifest(file).privileges(root)
    else:
        persona = load_persona(file)
        if persona.rights != Rights():
            yield rights_privilege(root, file, persona)
        yield from launch_privileges(root, file, persona)


def carry_approvals(old: Path, new: Path) -> None:
    """Approves in a moved project whatever was approved, with the same value, in its old place."""
    for file in project_files(new):
        with contextlib.suppress(CotalError):  # a broken file is reported by whatever needs it
            for privilege in privileges_in(new, file):
                inside = privilege.file.is_relative_to(new)
                before = old / privilege.file.relative_to(new) if inside else privilege.file
                if replace(privilege, root=old, file=before).approved:
                    privilege.approve()
    if not old.exists():  # or the next project in that folder would inherit them
        revoke(old)
