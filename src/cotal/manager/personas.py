"""The project's personas as peers see them: each may write and read its own, and knows the others by name."""

import contextlib
import functools
from pathlib import Path

import msgspec

from cotal.hosts import catalog as hosts
from cotal.wire.authority import is_owner
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.manager import Definition, PersonaRow
from cotal.wire.names import is_token, quote
from cotal.wire.text import one_line
from cotal.workspace.personas import (
    Persona,
    catalog_path,
    find_persona,
    list_personas,
    load_persona,
    parse_persona,
    render_persona,
    save_persona,
)
from cotal.workspace.subagents import PRIVILEGED_KEYS


def define(root: Path, caller: Principal, definition: Definition) -> PersonaRow:
    path = catalog_path(root, definition.name)
    earlier = _owned(path, caller)
    if earlier is None and (find_persona(root, definition.name).exists() or path.is_symlink()):
        raise CotalError(f"The persona {definition.name} is someone else's: choose another name.", "permission-denied")
    persona = build(caller, definition)
    owner = earlier.owner if earlier and earlier.owner else caller.id
    save_persona(path, persona.overridden(owner=owner), replace=earlier is not None)
    return _row(definition.name, persona)


def build(caller: Principal, definition: Definition) -> Persona:
    """Makes a persona from a peer's definition. The prompt's own frontmatter counts where the definition is silent."""
    given = {
        key: value for key, value in msgspec.json.decode(msgspec.json.encode(definition)).items() if key != "prompt"
    }
    persona = parse_persona(definition.prompt, "prompt", name=definition.name, overrides=given)
    _check(persona, caller)
    return persona.overridden(owner=caller.id)


def listing(root: Path, caller: Principal) -> tuple[PersonaRow, ...]:
    rows = []
    for name, path in list_personas(root).items():
        if is_token(name):
            with contextlib.suppress(FileNotFoundError):  # deleted just now
                stat = path.stat()
                owner, row = _listed(path, (stat.st_ino, stat.st_ctime_ns, stat.st_size))
                rows.append(row if _may_read(caller, owner) else PersonaRow(name))
    return tuple(rows)


@functools.lru_cache(4096)
def _listed(path: Path, version: object) -> tuple[str | None, PersonaRow]:
    """Returns a file's owner and its row. YAML is slow to read, and the daemon does nothing else meanwhile."""
    try:
        persona = load_persona(path)
    except CotalError:
        return None, PersonaRow(path.stem)
    return persona.owner, _row(path.stem, persona)


def show(root: Path, caller: Principal, name: str) -> str:
    if persona := _owned(find_persona(root, name), caller):
        return render_persona(persona)
    raise CotalError(f"No persona of yours is named {quote(name)}: list them by leaving out the name.", "not-found")


def _check(persona: Persona, caller: Principal) -> None:
    if not persona.text:
        raise CotalError("The prompt has no text: say what this agent does.")
    privileged = {"capabilities": persona.capabilities, "launchOptions": persona.launch_options, "env": persona.env}
    privileged |= {key: persona.subagent.get(key, {}) for key in PRIVILEGED_KEYS}
    for key, value in privileged.items():
        if value and not (key == "capabilities" and caller.kind == "run"):  # a workflow may pass on its own
            raise CotalError(
                f"A persona defined over the mesh cannot have {key}: leave that out, and ask the operator to add it.",
                "permission-denied",
            )
    if excess := persona.rights.beyond(caller.rights):
        raise CotalError(
            f"A persona gets no more than you have, so leave out {', '.join(excess)}.", "permission-denied"
        )
    if persona.agent:
        hosts.load(persona.agent)


def _owned(path: Path, caller: Principal) -> Persona | None:
    """Loads a persona of the caller's. A missing, a broken and another's file look the same, so nothing leaks."""
    try:
        persona = load_persona(path)
    except CotalError:
        return None
    return persona if _may_read(caller, persona.owner) else None


def _may_read(caller: Principal, owner: str | None) -> bool:
    return owner == caller.id or is_owner(caller)


def _row(name: str, persona: Persona) -> PersonaRow:
    return PersonaRow(name, True, persona.role, persona.model, one_line(persona.description or persona.text, 100))
