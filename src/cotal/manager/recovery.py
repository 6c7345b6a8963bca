"""Bringing the records, the terminal holder and the registry to agree, wherever the last manager stopped.

A missing or unreadable record never ends an agent: one is rebuilt from the directory and the running process.
"""

import os
from pathlib import Path

from msgspec.structs import replace

from cotal.hosts import catalog
from cotal.hosts.environment import personal_variables
from cotal.manager.records import AgentRecord, Records
from cotal.manager.terminals.client import Terminals
from cotal.mesh.client import Client
from cotal.mesh.nursery import log
from cotal.system import process_tree
from cotal.system.locks import running_pid
from cotal.wire import registry
from cotal.wire.directory import Principal
from cotal.workspace.shared_shells import Shell


async def recover_records(
    client: Client, records: Records, terminals: Terminals, pids: dict[str, int]
) -> list[AgentRecord]:
    """Returns a record for each of this manager's agents, and frees the terminals and names that are nobody's."""
    await _take_over_foreground(client, records)
    found = records.load()
    recorded = {record.id for record in found}
    unrecorded = {
        entry.id: entry
        for entry in await client.directory.entries()
        if entry.held_by == client.link.id and entry.id not in recorded and entry.kind != "run"
    }
    in_doubt = False
    for terminal in pids.keys() - {record.terminal for record in found}:
        if (await terminals[terminal].snapshot()).exit is not None:
            await terminals[terminal].forget()
            continue
        env, cwd = process_tree.environment_of(pids[terminal]), str(process_tree.working_folder(pids[terminal]) or "")
        if entry := unrecorded.pop(env.get("COTAL_ID", ""), None):
            log.warning("Rebuilding the record of %s, which is still running", entry.name)
            folder = str(Path(env["COTAL_CREDS"]).parent)
            found.append(replace(await _rebuild(client, entry, cwd), terminal=terminal, folder=folder, state="running"))
            records.save(found[-1])
        else:
            log.error("The process %s has no record, and is left running", pids[terminal])
            in_doubt = True
    for file, why in records.unreadable.items():
        log.error("Cannot read %s: %s", file, why)
    for entry in unrecorded.values():
        if in_doubt or records.unreadable:  # it keeps its name and its mail until the operator stops it
            found.append(replace(await _rebuild(client, entry, ""), state="stopped"))
        else:
            await client.call(registry.RELEASE, registry.Release(id=entry.id))
    return found


def recover_shell(record: AgentRecord, pid: int | None) -> Shell:
    """Rebuilds the shell of an agent that an earlier manager started: its toolchains and account, and the rest ours."""
    if not (pid and (running := process_tree.environment_of(pid))):
        return os.environ
    host = catalog.load(record.host)
    ours = {name: os.environ[name] for name in os.environ.keys() - personal_variables(host, os.environ).keys()}
    theirs = {name: value for name, value in personal_variables(host, running).items() if record.folder not in value}
    return ours | theirs | {"PATH": running.get("PATH", os.defpath)}


async def _take_over_foreground(client: Client, records: Records) -> None:
    """Takes over the agents that were cut off in a person's terminal, unless a later launch has their name."""
    foreground = records.foreground
    for record in foreground.load():
        if running_pid(foreground.pid_file(record)) is None:
            entry = await client.directory.by_id(record.id)
            if entry and not entry.retired and entry.enrolled_at == record.enrolled_at:
                records.save(record)
            foreground.remove(record)


async def _rebuild(client: Client, entry: Principal, cwd: str) -> AgentRecord:
    presence = await client.directory.presence(entry.id)
    host = presence.card.meta.get("host") if presence else None
    host = host if host and host in catalog.names() else catalog.DEFAULT
    return AgentRecord.of(entry, host, cwd)
