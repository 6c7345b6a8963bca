"""Following a project whose folder has been renamed or moved.

A mesh leaves a marker file in its project, where git ignores it. The folder that has the marker is the project, unless
the recorded folder has it too: then this one is a copy.
"""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from cotal.manager.records import AgentRecord, Records
from cotal.system.locks import locked, running_pid
from cotal.wire.errors import CotalError
from cotal.workspace import worktrees
from cotal.workspace.files import write_text
from cotal.workspace.meshes import Mesh, managers_folder, marker_folder, named_mesh
from cotal.workspace.personas import seed_default_persona


def set_up_project(space: str) -> None:
    """Gives a mesh's project its default persona and its marker."""
    mesh = named_mesh(space)
    root = Path(mesh.root)
    if not root.is_dir():
        return
    seed_default_persona(root)
    if mesh.is_marked_in(root):
        return
    with locked(mesh.folder / "lock"), contextlib.suppress(CotalError):  # a read-only project does without
        mesh = named_mesh(space)
        marker = mesh.marker or os.urandom(16).hex()
        write_text(marker_folder(root) / ".gitignore", "*\n")
        write_text(marker_folder(root) / marker, f"This lets the mesh {space} follow the project if it is moved.\n")
        replace(mesh, marker=marker).save()


def relocate(mesh: Mesh, new: Path) -> None:
    """Points a mesh, its agents, worktrees and approvals at `new`. The mesh is saved last, so a crash repeats this."""
    from cotal.workspace.privileges import carry_approvals

    old, managers = Path(mesh.root), managers_folder(mesh.space)
    with locked(mesh.folder / "lock"):
        if mesh.pid("broker") or mesh.pid("daemon") or any(map(running_pid, managers.glob("*/*.pid"))):
            raise CotalError(
                f"The mesh {mesh.space} is still running for {old}: to move it to {new}, "
                f"run `cotal down --space {mesh.space}` and then this again.",
                "conflict",
            )
        worktrees.repair(new)
        for folder in managers.glob("**/agents"):
            records = Records(folder.parent)
            for record in records.load():
                records.save(moved_record(record, old, new))
        carry_approvals(old, new)
        replace(mesh, root=str(new)).save()


def moved_record(record: AgentRecord, old: Path, new: Path) -> AgentRecord:
    """Returns an agent's record for a project that has gone from `old` to `new`."""
    tree_root = record.worktree_root and _moved(record.worktree_root, old, new)
    cwd = _moved(record.cwd, old, new)
    return replace(record, cwd=cwd, worktree_root=tree_root, moved=record.moved or cwd != record.cwd)


def _moved(folder: str, old: Path, new: Path) -> str:
    """Returns where a folder is now. One outside the project has come along if their common parent was moved."""
    if Path(folder).anchor != old.anchor:  # it is on another drive
        return folder
    candidate = Path(os.path.normpath(new / os.path.relpath(folder, old)))
    came_along = Path(folder).is_relative_to(old) or (candidate.is_dir() and not Path(folder).is_dir())
    return str(candidate) if came_along else folder
