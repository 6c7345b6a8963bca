"""Lets a Codex that may edit its worktree also commit there.

That takes a permission profile, since plain writable roots cannot keep single files in them read-only.
"""

import asyncio
from pathlib import Path

from msgspec import Struct

from cotal import __version__
from cotal.hosts.codex.protocol import CodexRecord
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar
from cotal.workspace.git import Repository

_WORKSPACE = ":workspace"  # the built-in profile that `workspace-write` stands for
_PROFILE = "cotal-worktree"


class _WorkspaceWrite(Struct, frozen=True):
    writable_roots: tuple[str, ...] = ()
    network_access: bool = False
    exclude_slash_tmp: bool = False
    exclude_tmpdir_env_var: bool = False


class _Profile(Struct, frozen=True):
    extends: str | None = None


class _Project(Struct, frozen=True):
    trust_level: str | None = None


class _Settings(Struct, frozen=True):
    """The keys that decide Codex's sandbox, merged from all its files."""

    sandbox_mode: str | None = None
    sandbox_workspace_write: _WorkspaceWrite | None = None
    default_permissions: str | None = None
    permissions: dict[str, _Profile] | None = None
    projects: dict[str, _Project] | None = None


class _SettingsReply(Struct, frozen=True):
    config: _Settings


async def commit_profile(sidecar: Sidecar) -> dict[str, object]:
    """Returns the settings that add what a commit writes to the sandbox, or none if Codex may not edit anyway."""
    spec = sidecar.spec
    chosen_by_option = any(key.startswith(("sandbox_", "default_permissions")) for key in spec.options)
    if chosen_by_option or not spec.commit_folders or spec.permission_mode not in (None, "workspace-write"):
        return {}
    settings = await _read_settings(sidecar)
    base = _WORKSPACE if spec.permission_mode else await asyncio.to_thread(_editing_profile, settings, spec.cwd)
    if base is None:
        return {}
    files = dict.fromkeys(spec.commit_folders, "write") | dict.fromkeys(spec.protected_files, "read")
    profile: dict[str, object] = {"extends": base, "filesystem": files}
    if base == _WORKSPACE and (own := settings.sandbox_workspace_write):  # which a profile takes the place of
        excluded = {":slash_tmp": own.exclude_slash_tmp, ":tmpdir": own.exclude_tmpdir_env_var}
        files |= dict.fromkeys(own.writable_roots, "write") | {name: "read" for name in excluded if excluded[name]}
        profile["network"] = {"enabled": own.network_access}
    return {"default_permissions": _PROFILE, f"permissions.{_PROFILE}": profile}


async def _read_settings(sidecar: Sidecar) -> _Settings:
    """Asks an app server of its own, because the agent's takes its profile when it starts."""
    server = await sidecar.processes.piped([sidecar.program.path, "app-server"])
    assert server.stdin and server.stdout
    rpc = Rpc.over_lines("Codex", server.stdout, server.stdin)
    sidecar.nursery.start(rpc.serve())

    async def ask() -> _Settings:
        await rpc.call("initialize", {"clientInfo": {"name": "cotal", "version": __version__}}, CodexRecord)
        return (await rpc.call("config/read", {"cwd": sidecar.spec.cwd}, _SettingsReply)).config

    settings = await sidecar.until(ask(), server)
    server.stdin.close()
    return settings


def _editing_profile(settings: _Settings, cwd: str) -> str | None:
    """Names the profile that Codex would choose by itself, if it is one for editing the workspace. This blocks."""
    if settings.sandbox_mode:
        return _WORKSPACE if settings.sandbox_mode == "workspace-write" else None
    if ancestor := settings.default_permissions:
        profiles = dict(settings.permissions or {})
        while ancestor in profiles:
            ancestor = profiles.pop(ancestor).extends or ""
        return settings.default_permissions if ancestor == _WORKSPACE else None
    # It edits in any project whose question of trust the person has answered, either way.
    repository = Repository.of(cwd)
    answered = {Path(path).resolve() for path, project in (settings.projects or {}).items() if project.trust_level}
    return _WORKSPACE if answered & {Path(cwd).resolve(), repository.top, repository.common.parent} else None
