"""Agents that run in a person's own terminal. One that is cut off, as by a reboot, passes to the manager as stopped."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from cotal.hosts.spawning import Admitted, Plan
from cotal.manager.records import AgentRecord, Records, new_record
from cotal.mesh.client import Client
from cotal.system.locks import pid_file, running_pid
from cotal.workspace.files import make_private_folder


class Attended:
    def __init__(self, manager_folder: Path) -> None:
        self._folder = manager_folder / "attended"
        self._records = Records(self._folder)

    @contextlib.contextmanager
    def running(self, plan: Plan, admitted: Admitted) -> Iterator[AgentRecord]:
        """The record outlasts the block, unless it is given to `forget`."""
        record = replace(new_record(admitted, plan, os.urandom(12).hex()), state="running")
        make_private_folder(self._folder)
        with pid_file(self._pid_file(record)):
            self._records.save(record)
            yield record

    def forget(self, record: AgentRecord) -> None:
        self._records.remove(record)
        self._pid_file(record).unlink(missing_ok=True)

    async def hand_over(self, client: Client, records: Records) -> None:
        """Those that are gone, and whose name no later launch has taken."""
        for record in self._records.load():
            if running_pid(self._pid_file(record)) is None:
                entry = await client.directory.by_id(record.id)
                if entry and not entry.retired and entry.enrolled_at == record.enrolled_at:
                    records.save(record)
                self.forget(record)

    def _pid_file(self, record: AgentRecord) -> Path:
        return self._folder / f"{record.terminal}.pid"
