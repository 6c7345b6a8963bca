"""Checks that need no running mesh: keys, the project's files and the installed hosts."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from cotal.broker.binary import find_broker
from cotal.broker.secret import read_secret, secret_file
from cotal.doctor.findings import Finding, fail, ok, warn
from cotal.hosts import catalog
from cotal.hosts.host import LaunchSpec
from cotal.system.files import is_private, make_private_advice
from cotal.wire import limits, registry
from cotal.wire.errors import CotalError
from cotal.wire.text import plural
from cotal.workspace.config import load_config
from cotal.workspace.documents import load_json
from cotal.workspace.meshes import Mesh, known_meshes, lost_project, read_credential
from cotal.workspace.personas import list_personas, load_persona
from cotal.workspace.project import PROJECT_FOLDER, cotal_home
from cotal.workspace.trust import launch_privileges

_LOW_DISK_BYTES = 256 * limits.MIB


def broker_program() -> Finding:
    try:
        return ok("nats-server", find_broker())
    except CotalError as error:
        return fail("nats-server", error)


def keys(mesh: Mesh) -> Iterator[Finding]:
    secret, credentials = secret_file(mesh.store), [mesh.creds("operator"), mesh.creds("enroller")]
    found = []
    try:
        if not mesh.invitation:
            read_secret(mesh.store, mesh.space)
    except (CotalError, OSError) as error:
        found.append(fail("keys", error))
    for file in () if mesh.invitation else credentials:  # an invited machine's is reported when it logs in
        try:
            read_credential(file)
        except (CotalError, OSError):
            found.append(fail("keys", f"{file} is missing or damaged: `cotal up` writes it again."))
    for path in dict.fromkeys((cotal_home(), secret, *credentials)):
        if path.exists() and not is_private(path):
            found.append(fail("keys", f"Other users can reach {path}: {make_private_advice(path)}."))
    yield from found or [ok("keys", f"private, in {mesh.store}")]
    if (free := shutil.disk_usage(mesh.folder).free) < _LOW_DISK_BYTES:
        yield warn(
            "disk", f"{free // limits.MIB} MiB are left for {mesh.folder}, and a full disk refuses mail: free some."
        )


def lost_projects(root: Path) -> Iterator[Finding]:
    """Finds the meshes whose project is not where they expect it."""
    for mesh in known_meshes():
        if mesh.has_moved_to(root):
            fix = "`cotal down`, then `cotal up`" if mesh.running else "`cotal up`"
            yield fail("project", f"It has moved from {mesh.root}: {fix} brings the mesh {mesh.space} along.")
        elif not Path(mesh.root).is_dir():
            yield warn("project", f"{lost_project(mesh)} Otherwise you can delete {mesh.folder}.")


def project_files(root: Path) -> Iterator[Finding]:
    unapproved, cards = 0, root / PROJECT_FOLDER / "channels.json"
    try:
        unapproved += sum(not privilege.approved for privilege in load_config(root).privileges())
        if cards.exists():
            load_json(cards).to(registry.Cards)
        yield ok("config", "valid")
    except (CotalError, OSError) as error:
        yield fail("config", error)
    files, broken = list_personas(root).values(), False
    for file in files:
        try:
            persona = load_persona(file)
            unapproved += sum(not privilege.approved for privilege in launch_privileges(root, file, persona))
        except (CotalError, OSError) as error:
            broken = True
            yield fail("personas", error)
            continue
        if persona.agent and persona.agent not in catalog.names():
            broken = True
            yield fail("personas", f"{file} names no known host: set `agent:` to one of {', '.join(catalog.names())}.")
    if not broken:
        yield ok("personas", f"{plural(len(files), 'agent file')} for {root}")
    if unapproved:
        yield warn("trust", f"The project has {plural(unapproved, 'setting')} not yet approved: run `cotal trust`.")


def installed_hosts(environ: Mapping[str, str]) -> list[str]:
    return [name for name in catalog.names() if catalog.is_installed(catalog.load(name), environ)]


def host(name: str, root: Path, environ: Mapping[str, str]) -> Finding:
    """Checks what a launch would. It blocks while it asks the host's version."""
    try:
        program = catalog.preflight(LaunchSpec(host=name, cwd=str(root)), environ)
    except CotalError as error:
        return fail(name, error)
    found = f"{'.'.join(map(str, program.version))} at {program.path}".strip()
    drawbacks = catalog.load(name).drawbacks(environ)
    return warn(name, " ".join([f"{found}.", *drawbacks])) if drawbacks else ok(name, found)


def no_host(environ: Mapping[str, str]) -> Iterator[Finding]:
    try:
        catalog.first_installed(environ)
    except CotalError as error:
        yield warn("hosts", str(error))
