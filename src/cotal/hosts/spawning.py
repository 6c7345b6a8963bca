"""From a persona to a command line with an identity, and back. `cotal spawn` and the manager both go this way."""

import asyncio
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.agent.identity import applicant_for
from cotal.hosts import catalog
from cotal.hosts.host import Launch, LaunchSpec, Program, Resume
from cotal.mesh.client import Client
from cotal.wire import registry
from cotal.wire.directory import Entry
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.workspace.meshes import login_variables
from cotal.workspace.personas import Persona

_TEMPORARY_BYTES = 56  # a longer temporary folder leaves no room in a socket's address


class Order(Struct, frozen=True, kw_only=True):
    """An agent to start. Whoever makes one has checked that its asker may have all that is in it."""

    persona: Persona  # with every override applied
    file: str | None = None  # the persona's file name without .md
    cwd: str
    default_host: str | None = None  # the asker's COTAL_DEFAULT_AGENT
    prompt: str | None = None
    resume: Resume | None = None
    permission_mode: str | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}
    pass_env: tuple[str, ...] = ()
    mirror: bool = True


class Plan(Struct, frozen=True):
    """An order that has passed its preflight."""

    order: Order
    spec: LaunchSpec
    program: Program


class Admitted(Struct, frozen=True):
    """An agent that is enrolled and ready to run. It holds no secret, so a manager can keep it on disk."""

    entry: Entry
    folder: str


def plan(order: Order, environ: Mapping[str, str]) -> Plan:
    """Refuses what cannot work, and changes nothing. It blocks while it asks the host's version."""
    persona = order.persona
    if persona.role == "manager" and not persona.rights.can("spawn"):
        raise CotalError(
            f"{persona.name} cannot take the role manager without the spawn capability: "
            "the operator can add `capabilities: [spawn]` to its persona.",
            "permission-denied",
        )
    if order.prompt and "\0" in order.prompt:
        raise CotalError("The prompt holds a NUL character, which no command line can carry: remove it.")
    spec = LaunchSpec(
        host=catalog.choose(persona.agent, order.default_host, environ.get("COTAL_DEFAULT_AGENT")).name,
        cwd=order.cwd,
        persona=persona.text,
        model=persona.model,
        variant=persona.variant,
        prompt=order.prompt,
        options=persona.launch_options,
        resume=order.resume,
        mcp_servers=order.mcp_servers,
        permission_mode=order.permission_mode,
        pass_env=order.pass_env,
    )
    return Plan(order, spec, catalog.preflight(spec, environ))


async def admit(client: Client, planned: Plan, environ: Mapping[str, str], **terms: Any) -> tuple[Admitted, Launch]:
    """Enrols the agent and writes its launch folder; on failure it leaves neither. `terms` are Applicant fields."""
    order = planned.order
    entry, login = await client.enrol(replace(applicant_for(order.persona, order.file), **terms))
    admitted = Admitted(entry, "")
    try:
        short = len(tempfile.gettempdir().encode()) <= _TEMPORARY_BYTES
        admitted = Admitted(entry, tempfile.mkdtemp(prefix="cotal-", dir=None if short else "/tmp"))
        return admitted, await asyncio.to_thread(prepare, planned, entry, login, admitted.folder, environ)
    except BaseException:
        await dismiss(client, admitted)
        raise


def prepare(planned: Plan, entry: Entry, login: Login, folder: str, environ: Mapping[str, str]) -> Launch:
    """Fills a private folder for an agent that is enrolled. Its path must leave room for a socket. May block."""
    spec, persona = replace(planned.spec, folder=folder), planned.order.persona
    # As JSON, because the connector starts too often to load a YAML parser.
    card = replace(persona, name=entry.name, text="", launch_options={}, meta=persona.meta | {"host": spec.host})
    variables = {
        **login_variables(login, Path(folder, "agent.creds")),
        "COTAL_AGENT_FILE": spec.write("agent.json", msgspec.json.encode(card)),
        "COTAL_NAME": entry.name,
        "COTAL_TRANSCRIPT": str(int(planned.order.mirror)),
        **({"COTAL_ROLE": entry.role} if entry.role else {}),
    }
    return catalog.build(replace(spec, variables=variables), planned.program, environ)


def discard(admitted: Admitted) -> None:
    """Deletes the launch folder, and with it the only copy of the agent's key."""
    if admitted.folder:
        shutil.rmtree(admitted.folder, ignore_errors=True)


async def dismiss(client: Client, admitted: Admitted, *, resumable: bool = False) -> None:
    """Undoes `admit`. Doing it twice is harmless."""
    discard(admitted)
    entry = admitted.entry
    await client.call(registry.RELEASE, registry.Release(id=entry.id, key=entry.key, resumable=resumable))
