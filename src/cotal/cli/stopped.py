"""Telling the operator about stopped agents: which can be resumed, and what a new launch would drop.

They come from the managers' records, since a node of a cluster may be up before it can be asked.
"""

from cotal.cli.output import note, say
from cotal.hosts.spawning import LaunchRequest
from cotal.manager.records import Records, resumable, stopped_namesake
from cotal.system.quoting import shell_quote
from cotal.wire.errors import CotalError
from cotal.wire.names import name_key
from cotal.wire.text import plural
from cotal.workspace.meshes import Mesh, managers_folder


def mention_stopped(mesh: Mesh, *, other_than: str = "") -> None:
    records = Records(managers_folder(mesh.space) / mesh.manager)
    names = [record.name for record in resumable(records) if name_key(record.name) != name_key(other_than)]
    for file, why in records.unreadable.items():
        note(f"The record {file} cannot be read ({why}), so its agent cannot be resumed: repair or delete it.")
    if names:
        listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
        say(f"{plural(len(names), 'agent')} can be resumed ({listed}): run `cotal resume --all`.")


def check_drops_no_conversation(space: str, launch: LaunchRequest) -> None:
    """Refuses a launch that would take a stopped agent's place without going on with its conversation."""
    if not launch.resume and (stopped := stopped_namesake(space, launch)):
        name = shell_quote(stopped.name)
        raise CotalError(
            f"{name} is stopped, and has a conversation that this launch cannot reopen: "
            f"go on with `cotal resume {name}`, or add --fresh to start anew.",
            "conflict",
        )
