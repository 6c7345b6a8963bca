"""Agents that are not running: saying which can be resumed, and finding the conversation that a launch could reopen.

Stopped agents come from the managers' records, since a node of a cluster may be up before it can be asked.
"""

from cotal.cli.output import note, say
from cotal.hosts.host import Resume
from cotal.hosts.spawning import LaunchRequest, reopening
from cotal.manager.records import Records, foreground_pid, resumable, stopped_namesake
from cotal.mesh.client import Client
from cotal.wire.names import name_key
from cotal.wire.text import one_line, plural
from cotal.workspace.meshes import Mesh, managers_folder


def mention_stopped(mesh: Mesh, *, other_than: str = "") -> None:
    records = Records(managers_folder(mesh.space) / mesh.manager)
    names = [record.name for record in resumable(records) if name_key(record.name) != name_key(other_than)]
    for file, why in records.unreadable.items():
        note(f"The record {file} cannot be read ({why}), so its agent cannot be resumed: repair or delete it.")
    if names:
        listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
        say(f"{plural(len(names), 'agent')} can be resumed ({listed}): run `cotal resume --all`.")


def mention_replaced(space: str, launch: LaunchRequest, advice: str = "give that to --resume to go on from it") -> None:
    """Prints the id of the conversation that this launch leaves behind, if there is one."""
    if not launch.resume and (stopped := stopped_namesake(space, launch)) and stopped.next_conversation:
        last = one_line(stopped.next_conversation.session)
        note(f"{stopped.name} was stopped, and now begins a new conversation. Its last one was {last}: {advice}.")


async def last_conversation(client: Client, mesh: Mesh, launch: LaunchRequest, host: str) -> Resume | None:
    """Finds this agent's last conversation, unless it is still running or had another host or kind of folder."""
    if stopped := stopped_namesake(mesh.space, launch):
        fits = stopped.host == host and bool(stopped.worktree) == bool(launch.worktree)
        moved = stopped.moved or not (launch.worktree or stopped.cwd == launch.cwd)
        return reopening(host, stopped.next_conversation, moved=moved) if fits else None
    entry = await client.directory.by_name(launch.persona.name)
    if entry is None or entry.persona != launch.file or entry.held_by or foreground_pid(mesh.space, entry.id):
        return None
    if (presence := await client.directory.presence(entry.id)) is None or presence.conversation is None:
        return None
    meta = presence.card.meta
    fits = meta.get("host") == host and ("branch" in meta) == bool(launch.worktree)
    saved = not presence.blank or meta.get("reopened") == presence.conversation
    moved = not launch.worktree and meta.get("cwd", launch.cwd) != launch.cwd
    return reopening(host, Resume(presence.conversation, fork=False), moved=moved) if fits and saved else None
