"""This machine's stopped agents: saying that they can be resumed, and that a new start would take one's place.

They come from the managers' records, since a node of a cluster may be up before it can be asked.
"""

import contextlib

from cotal.cli.output import note, say
from cotal.hosts.spawning import Order
from cotal.manager.records import AgentRecord, Records
from cotal.mesh.client import connect
from cotal.system.quoting import shell_quote
from cotal.wire.errors import CotalError
from cotal.wire.manager import DESPAWN, Despawn
from cotal.wire.names import name_key
from cotal.wire.text import one_line, plural
from cotal.workspace.meshes import Mesh, managers_folder


def _stopped(space: str, manager: str = "*") -> list[tuple[str, AgentRecord]]:
    """Lists the agents that can be resumed, each with its manager's id."""
    return [
        (folder.name, record)
        for folder in managers_folder(space).glob(manager)
        for record in Records(folder).load()
        if record.state == "stopped" and record.launch and not record.in_run
    ]


def mention_stopped(mesh: Mesh) -> None:
    records = Records(managers_folder(mesh.space) / mesh.manager)
    records.load()
    for file, why in records.unreadable.items():
        note(f"The record {file} cannot be read ({why}), so its agent cannot be resumed: repair or delete it.")
    if names := [record.name for _, record in _stopped(mesh.space, mesh.manager)]:
        listed = ", ".join(names[:10]) + (", …" if len(names) > 10 else "")
        say(f"{plural(len(names), 'agent')} can be resumed ({listed}): run `cotal resume --all`.")


def _conversation_at_stake(space: str, order: Order) -> str | None:
    """That of the stopped agent whose name and mail this order would take over."""
    for _, record in _stopped(space):
        same = (
            record.launch and record.launch.file == order.file and name_key(record.name) == name_key(order.persona.name)
        )
        if same and record.lasting and not record.blank:
            return record.conversation
    return None


def refuse_to_replace(space: str, order: Order) -> None:
    if _conversation_at_stake(space, order):
        name = order.persona.name
        raise CotalError(
            f"{name} is stopped, and still has its conversation: "
            f"go on with `cotal resume {shell_quote(name)}`, or add --fresh to start anew.",
            "conflict",
        )


def mention_replaced(space: str, order: Order, advice: str) -> None:
    if conversation := _conversation_at_stake(space, order):
        name, last = order.persona.name, one_line(conversation)
        note(f"{name} was stopped, and now begins a new conversation. Its last one was {last}: {advice}.")


async def give_up_replaced(mesh: Mesh, agent_id: str) -> None:
    """For a launch in a person's terminal, which no manager hears of. It would list, and resume, the one before."""
    for manager, record in _stopped(mesh.space):
        if record.id == agent_id:
            with contextlib.suppress(CotalError):  # that manager is away, which must not keep the agent from starting
                async with connect(mesh.login("operator")) as client:
                    await client.call(DESPAWN, Despawn(name=agent_id), instance=manager)
