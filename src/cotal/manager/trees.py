"""What a manager says about its agents' worktrees, and the one way that it deletes one."""

import asyncio
from pathlib import Path

from cotal.manager.team import Team
from cotal.mesh.client import Client
from cotal.system.process_tree import working_folder
from cotal.wire.errors import CotalError
from cotal.wire.manager import Tree, Trees
from cotal.wire.presence import Presence
from cotal.workspace import worktrees
from cotal.workspace.worktrees import Worktree


def _describe(tree: Worktree) -> Tree:
    if (found := worktrees.look(tree)) is None:
        return Tree(name=tree.name, path=str(tree.path), branch=tree.branch, state="gone")
    branch, dirty = found
    return Tree(name=tree.name, path=str(tree.path), branch=branch, state="dirty" if dirty else "clean")


async def listing(team: Team) -> Trees:
    trees = {tree.path: tree for member in team.members.values() if (tree := member.record.worktree)}
    return Trees(trees=tuple(await asyncio.gather(*(asyncio.to_thread(_describe, tree) for tree in trees.values()))))


def _works_in(presence: Presence, tree: Worktree) -> bool:
    """Tells whether a peer was given the tree, or its host was started from a shell that stood there."""
    folder = presence.host_pid and working_folder(presence.host_pid)  # the agent's word, or another machine's pid
    if folder and folder.is_relative_to(tree.path.resolve()):
        return True
    return presence.card.meta.get("branch") == tree.branch


async def clean(client: Client, team: Team, name: str) -> Tree:
    tree = Worktree(str(team.root), name)
    agents = [member.record for member in team.members.values()]
    users = [agent.name for agent in agents if Path(agent.cwd).is_relative_to(tree.path)] + [
        row.entry.name  # one that runs in a person's terminal, or under another manager
        for row in await client.directory.roster()
        if row.status != "offline" and row.presence and _works_in(row.presence, tree)
    ]
    if users:
        raise CotalError(f"The worktree {tree.path} is kept, as {users[0]} works in it: stop that first.", "conflict")
    await asyncio.to_thread(worktrees.remove, tree)
    return _describe(tree)
