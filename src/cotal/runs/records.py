"""What is stored about a run, and reading it back."""

import msgspec

from cotal.lang import requests
from cotal.lang.errors import Fault
from cotal.lang.journal import DEFAULT_TIMEOUT, JournalEntry, JournalStruct, Pins
from cotal.lang.retry import rewind
from cotal.lang.rules import milliseconds
from cotal.runs.journals import Journal
from cotal.wire.errors import CotalError
from cotal.wire.messages import Sender
from cotal.wire.rights import Rights
from cotal.wire.runs import RunFailure, State

_decode_steps = msgspec.json.Decoder(list[JournalEntry]).decode


class Retry(JournalStruct, frozen=True):
    """Where a failed run was taken back to. Without a step, only its program has changed."""

    at: int
    step: str | None = None


class RunHead(JournalStruct, frozen=True):
    """How a run stands. It is stored again at each change of driver or of state."""

    pins: Pins
    file: str
    starter: Sender
    rights: Rights  # the starter's at the start, which bound the run and its agents
    timeout: int
    default_host: str | None = None  # the starter's, for a persona that names none
    epoch: int = 0
    state: State = "running"
    cancelling: bool = False
    paused: bool = False  # by `cotal pause --all`
    ended_at: int | None = None
    failure: RunFailure | None = None
    steps: int = 0
    log: tuple[str, ...] = ()
    shell: str | None = None  # the key to the starter's environment, which only a running manager has
    retries: int = 0
    last_retry: Retry | None = None


class StoredRun(msgspec.Struct):
    head: RunHead
    source: str
    entries: dict[str, JournalEntry]


async def load(journal: Journal) -> StoredRun | None:
    head, source, entries = None, "", dict[str, JournalEntry]()
    async for section, data in journal.read():
        if section == "steps":
            entries.update((entry.key, entry) for entry in _decode_steps(data))
        elif section == "head":
            before, head = head, msgspec.json.decode(data, type=RunHead)
            if before and head.last_retry and head.retries > before.retries:
                entries = rewound(entries, head.last_retry)
        else:
            source = data.decode()
    return StoredRun(head, source, entries) if head else None


def rewound(entries: dict[str, JournalEntry], retry: Retry) -> dict[str, JournalEntry]:
    """Returns the steps that a retry keeps, with each agent marked to be brought back if it is gone."""
    kept = rewind(entries, retry.step, retry.at)
    for key, entry in kept.items():
        if isinstance(entry.request, requests.SpawnStep) and entry.status == "ok":
            kept[key] = msgspec.structs.replace(entry, external=entry.external | {"lapsed": False, "revive": True})
    return kept


def default_timeout(duration: str | None, otherwise: int = DEFAULT_TIMEOUT) -> int:
    try:
        return otherwise if duration is None else milliseconds(duration)
    except Fault as fault:
        raise CotalError(str(fault)) from None
