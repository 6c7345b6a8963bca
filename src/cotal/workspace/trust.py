"""Records what the operator has approved. Agents can edit a project, so approvals are hashes under $COTAL_HOME."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from cotal.system.quoting import shell_quote
from cotal.wire.errors import CotalError
from cotal.wire.names import digest, quote
from cotal.workspace.files import write_text
from cotal.workspace.personas import Persona
from cotal.workspace.project import cotal_home
from cotal.workspace.subagents import PRIVILEGED_KEYS


class Privilege(Struct, frozen=True):
    """Something that a file asks for. Its approval holds for one project, one file and exactly this value."""

    root: Path
    file: Path
    key: str
    value: Any

    @property
    def text(self) -> str:
        """Spells out the whole value, with nothing in it that a terminal would act on or hide."""
        return json.dumps(msgspec.to_builtins(self.value), sort_keys=True)

    @property
    def approved(self) -> bool:
        return self._approval_file.exists() and self._approval_file.read_bytes() == digest(self.text, 64).encode()

    def approve(self) -> None:
        if not self.approved:
            write_text(self._approval_file, digest(self.text, 64), private=True)

    @property
    def _approval_file(self) -> Path:
        return _approvals_folder(self.root) / digest(json.dumps([str(self.file.resolve()), self.key]), 32)


AskOperator = Callable[[Sequence[Privilege]], bool]


def _approvals_folder(root: Path) -> Path:
    return cotal_home() / "trust" / digest(json.dumps(str(root.resolve())), 32)


def rights_privilege(root: Path, file: Path, persona: Persona) -> Privilege:
    """Returns a persona's channels, capabilities and endpoints, which the operator approves by launching it."""
    return Privilege(root, file, "rights", persona.rights)


def launch_privileges(root: Path, file: Path, persona: Persona, prefix: str = "") -> list[Privilege]:
    """Lists a persona's settings that can run code. Options are approved together with the host they are for."""
    options = {"agent": persona.agent, "launchOptions": persona.launch_options}
    asked = {"launchOptions": persona.launch_options and options, "env": persona.env}
    asked |= {key: persona.subagent.get(key, {}) for key in PRIVILEGED_KEYS}
    return [Privilege(root, file, prefix + key, value) for key, value in asked.items() if value]


def require_approval(privileges: Iterable[Privilege], ask: AskOperator | None = None) -> None:
    """Refuses unless each is approved already, or `ask`, which puts the question to the operator, gets a yes."""
    missing = [privilege for privilege in privileges if not privilege.approved]
    if not missing:
        return
    if not (ask and ask(missing)):
        first = missing[0]
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise CotalError(
            f"{quote(first.key)} in {first.file}{more} is new or changed and is not approved: "
            f"the operator can review it with `cotal trust {shell_quote(str(first.file))}` in {first.root}.",
            "permission-denied",
        )
    for privilege in missing:
        privilege.approve()


def revoke(root: Path) -> int:
    """Forgets all of a project's approvals, and returns how many there were."""
    records = list(_approvals_folder(root).glob("*"))
    for record in records:
        record.unlink(missing_ok=True)
    return len(records)
