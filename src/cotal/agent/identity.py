"""Who a peer is and how it gets in: with a credential that it was given, or by enrolling on the local mesh."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import quote
from cotal.wire.rights import Rights
from cotal.workspace.meshes import find_mesh, local_mesh
from cotal.workspace.personas import (
    DEFAULT_PERSONA,
    Persona,
    bare_persona,
    load_persona,
    persona_from_env,
    persona_path,
)
from cotal.workspace.project import find_root
from cotal.workspace.variables import link_from, login_from

if TYPE_CHECKING:
    from cotal.wire.links import JoinLink
    from cotal.wire.registry import Applicant


def applicant_for(persona: Persona, file: str | None) -> "Applicant":
    """Makes a persona's enrolment. Its name and `file`, without `.md`, decide whose unread mail the agent gets."""
    from cotal.wire.registry import Applicant  # not needed to list tools

    return Applicant(
        name=persona.name,
        kind=persona.kind,
        role=persona.role,
        description=persona.description,
        tags=persona.tags,
        persona=file,
        author=persona.owner,
        rights=persona.rights,
        subscribe=persona.subscribe,
    )


class Identity(Struct, frozen=True, kw_only=True):
    """Who a peer is. With a `login` the directory decides that, and the persona only adds defaults for attention."""

    persona: Persona
    file: str | None = None
    login: Login | None = None
    space: str | None = None
    exact_name: bool = False
    link: "JoinLink | None" = None  # where to enrol, if not on the mesh that this folder means
    channels: tuple[str, ...] = ()  # to join, beyond those that it starts with
    kind: str | None = None  # in place of the persona's

    @classmethod
    def of(cls, login: Login) -> "Identity":
        """Makes the identity of a reader that has a credential and no agent file."""
        return cls(persona=Persona(name=login.id), login=login)

    async def enroller(self) -> Login:
        if self.link and (invitation := self.link.invitation):
            from cotal.agent.invitation import redeem

            return (await redeem(self.link, invitation)).login("enroller")
        if self.link is None:
            return find_mesh(self.space).login("enroller")
        if mesh := local_mesh(self.link):
            login = mesh.login("enroller")
            return replace(login, tls=login.tls or self.link.tls)
        return self.link.anonymous_enroller()

    @property
    def applicant(self) -> "Applicant":
        return replace(
            applicant_for(self.persona, self.file), exact_name=self.exact_name, kind=self.kind or self.persona.kind
        )

    def expected_rights(self) -> Rights:
        """Returns enough of its rights to list the right tools before the mesh has been reached."""
        if self.login:
            return self.login.credential.holder.rights
        with contextlib.suppress(CotalError):
            if find_mesh(self.space).open:
                return Rights(capabilities=("spawn", "run"))
        return self.persona.rights


def project_root(space: str | None) -> Path:
    """Returns the project of the mesh that a launch would join, or else the one that we are in."""
    try:
        return Path(find_mesh(space).root)
    except CotalError:
        return find_root(Path.cwd())


def resolve(environ: Mapping[str, str], reference: str | None = None, space: str | None = None) -> Identity:
    """Makes an identity from a persona's name or path, the COTAL_* variables, or the default persona.

    A name that has no file joins under that name, with the default persona's channels and no capabilities.
    """
    login, link = login_from(environ), link_from(environ)
    channels, space = (link.channels, link.space) if link else ((), space)
    if login and not reference:
        return Identity(persona=persona_from_env(environ) or Persona(name=login.id), login=login, channels=channels)
    if login and "COTAL_TRANSCRIPT" in environ:  # which only a launcher sets
        raise CotalError(
            f"This is an agent's shell, so joining as {quote(reference or '')} would take that agent's own mailbox: "
            "run it from the operator's shell, or start a teammate with cotal_spawn.",
            "permission-denied",
        )
    root = project_root(space)
    default = environ.get("COTAL_DEFAULT_PERSONA") or DEFAULT_PERSONA.name
    chosen = reference or environ.get("COTAL_AGENT_FILE")
    named = environ.get("COTAL_NAME")
    path = persona_path(root, chosen or named or default, with_subagents=False)  # only a launch can enforce one
    if path.is_file() or (chosen and chosen != path.stem):
        base = load_persona(path)
    elif chosen or named:
        base = bare_persona(path.stem)
    else:
        base = DEFAULT_PERSONA if default == DEFAULT_PERSONA.name else load_persona(path)
    return Identity(
        persona=persona_from_env(environ, base) or base,
        file=path.stem,
        login=login,
        space=space,
        link=link,
        channels=channels,
    )
