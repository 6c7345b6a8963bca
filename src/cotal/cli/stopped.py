"""Telling the operator about stopped agents: which can be resumed, and what a new launch leaves behind.

They come from the managers' records, since a node of a cluster may be up before it can be asked.
"""

from cotal.cli.output import note, say
from cotal.hosts.spawning import LaunchRequest
from cotal.manager.records import Records, resumable, stopped_namesake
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
