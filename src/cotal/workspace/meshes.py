"""The meshes that this machine knows, each in a private folder under $COTAL_HOME, and which one a command means."""

import codecs
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cotal.system.locks import is_locked, running_pid
from cotal.wire import limits
from cotal.wire.addresses import LOOPBACK, IdentityProvider
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential
from cotal.wire.login import Login
from cotal.wire.names import MANAGER_ID, check_space
from cotal.workspace.files import read_text, write_json
from cotal.workspace.project import PROJECT_FOLDER, cotal_home, enclosing_project, find_root

if TYPE_CHECKING:
    from cotal.wire.links import JoinLink

FORMAT = 1  # of everything in a mesh's folder: this record, the secret and the broker's store


class _Marked(Struct):
    format: int


class Mesh(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    space: str
    root: str  # the project whose personas and config it uses
    marker: str | None = None  # the name of the file by which it knows its project after a move
    alias: str | None = None  # the name in its project's team file, if another project's mesh had that already
    url: str = ""
    open: bool = False
    host: str = LOOPBACK  # where the broker listens
    certificate: tuple[str, str] | None = None  # the operator's own: the files of the chain and of its key
    pin: str | None = None  # of a generated certificate
    token: str | None = None  # of an open mesh beyond loopback
    nodes: tuple[str, ...] = ()  # the URLs of a cluster, `url` among them
    credential_seconds: int = limits.CREDENTIAL_SECONDS
    identity_provider: IdentityProvider | None = None
    invitation: str | None = None  # the id of the one that let this machine in, if the mesh runs elsewhere

    @property
    def servers(self) -> tuple[str, ...]:
        """The nearest first."""
        return tuple(dict.fromkeys((self.url, *self.nodes)))

    @property
    def manager(self) -> str:
        """The id of the manager in this machine's daemon."""
        return f"{MANAGER_ID}{self._place if self._place > 1 else ''}"

    @property
    def node_name(self) -> str:
        return f"node{self._place}"

    @property
    def _place(self) -> int:
        return self.nodes.index(self.url) + 1 if self.nodes else 1

    @property
    def port(self) -> int | None:
        return int(self.url.rpartition(":")[2]) if self.url else None

    @property
    def folder(self) -> Path:
        return mesh_folder(self.space)

    @property
    def store(self) -> Path:
        """The folder of its data. Anyone can forge anything on an open mesh, so a secure one never opens that data."""
        return self.folder / ("open-store" if self.open else "store")

    def is_marked_in(self, root: Path) -> bool:
        return self.marker is not None and os.path.lexists(marker_folder(root) / self.marker)

    def has_moved_to(self, root: Path) -> bool:
        """Says whether `root` is its project under a new path, and no copy. The old path may be left as a link."""
        old = Path(self.root)
        return old != root and self.is_marked_in(root) and (not self.is_marked_in(old) or old.samefile(root))

    def pid(self, process: str) -> int | None:
        """Returns the pid of the `broker` or the `daemon`, while it runs."""
        return running_pid(self.folder / f"{process}.pid")

    @property
    def running(self) -> bool:
        """Whether its broker runs. One on another machine is taken to, since only a connection can tell."""
        return self.invitation is not None or is_locked(self.folder / "broker.pid")

    def creds(self, who: str) -> Path:
        """Returns the credential file of the `operator` or the `enroller`. An invited machine has one for both."""
        return self.store / f"{'machine' if self.invitation else who}.creds"

    def login(self, who: str) -> Login:
        if not (self.running or self.nodes) or not (self.invitation or self.creds(who).exists()):
            raise CotalError(f"The mesh {self.space} is not running: start it with `cotal up`.", "unavailable")
        try:
            return self.login_with(read_credential(self.creds(who)))
        except CotalError:
            fix = (
                f"delete {self.folder}, and ask for a new invitation"
                if self.invitation
                else "`cotal up` writes it again"
            )
            state = "damaged" if self.creds(who).exists() else "missing"
            raise CotalError(f"{self.creds(who)} is {state}: {fix}.", "failed-precondition") from None

    def login_with(self, credential: Credential) -> Login:
        tls = self.url.startswith("tls:")
        return Login(
            servers=self.servers, credential=credential, token=self.token, tls=tls, pin=self.pin, locate=_locate
        )

    def save(self) -> None:
        write_json(self.folder / "mesh.json", self, private=True)


def _locate(login: Login) -> Login:
    """Updates a login from this machine's record, which `cotal up` rewrites when the mesh moves. TLS stays."""
    try:
        mesh = load_mesh(login.space)
    except (CotalError, OSError):  # as in a host's sandbox; the old address is still worth trying
        return login
    moved = mesh.login_with(login.credential) if mesh and mesh.url else login
    return login if login.tls and not moved.tls else moved


def following(login: Login) -> Login:
    """Makes a login follow its mesh, if it spells out where a mesh of this machine is. Any other stays put."""
    here = _locate(login)
    return here if replace(here, locate=None) == login else login


def mesh_folder(space: str) -> Path:
    return cotal_home() / "meshes" / space


def managers_folder(space: str) -> Path:
    """Holds a folder for each of the space's managers on this machine, named by its id."""
    return mesh_folder(space) / "managers"


def marker_folder(root: Path) -> Path:
    return root / PROJECT_FOLDER / "local"


def read_credential(path: Path) -> Credential:
    return Credential.parse(read_text(path), str(path))


def check_format(record: str | bytes, label: str) -> None:
    if (found := msgspec.json.decode(record, type=_Marked).format) != FORMAT:
        raise CotalError(
            f"{label} is stored in format {found} and this Cotal reads format {FORMAT}: upgrade Cotal.",
            "unsupported-version",
        )


def load_mesh(space: str) -> Mesh | None:
    file = mesh_folder(check_space(space)) / "mesh.json"
    if not file.exists():
        return None
    try:
        check_format(data := file.read_bytes().removeprefix(codecs.BOM_UTF8), f"The mesh {space}")
        if (mesh := msgspec.json.decode(data, type=Mesh)).space.lower() != space.lower():
            raise ValueError("it names another mesh")
    except (ValueError, OSError) as error:
        raise CotalError(
            f"{file} is damaged ({error}): put back a copy, or delete it and run `cotal up --space {space}` in its "
            "project, with the options that you first gave. Its mail is kept.",
            "failed-precondition",
        ) from None
    return mesh


def _read_all() -> Iterator[tuple[str, Mesh | CotalError | None]]:
    for file in sorted(cotal_home().glob("meshes/*/mesh.json")):
        try:
            yield file.parent.name, load_mesh(file.parent.name)
        except CotalError as error:
            yield file.parent.name, error


def known_meshes() -> list[Mesh]:
    """Lists the meshes whose record can be read, so that a damaged one is in no other's way."""
    return [mesh for _, mesh in _read_all() if isinstance(mesh, Mesh)]


def unreadable_meshes() -> dict[str, CotalError]:
    """Gives the cause for each mesh whose record is damaged or in another format."""
    return {space: error for space, error in _read_all() if isinstance(error, CotalError)}


def _refuse_if_unreadable(root: Path) -> None:
    """Raises if an unreadable mesh may be this project's, which must then get neither a new one nor another's.

    Its marker names it. A mesh from before there were markers is most likely named after the folder.
    """
    for space, error in unreadable_meshes().items():
        marked = any(
            f"mesh {space} ".encode() in file.read_bytes() for file in marker_folder(root).glob("*") if file.is_file()
        )
        if marked or re.fullmatch(rf"{_name_after(root)}(_\d+)?", space):
            raise error


def _name_after(root: Path) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "-", root.name).strip("-")[:56] or "main"


def default_file() -> Path:
    """Holds the space that `cotal use` chose."""
    return cotal_home() / "current-mesh"


def chosen_space() -> str | None:
    """Returns the choice of `cotal use`. A damaged file names no mesh, and so counts as no choice."""
    return default_file().read_text("utf-8-sig", "replace").strip() if default_file().exists() else None


def named_mesh(space: str) -> Mesh:
    """Returns the mesh of exactly this name, whichever folder the process is in."""
    if mesh := load_mesh(space):
        return mesh
    raise CotalError(f"This machine has no mesh {space}: start it with `cotal up --space {space}`.", "not-found")


def project_mesh(root: Path, space: str | None = None) -> Mesh | None:
    """Returns the project's own mesh, or the one that it calls `space`. Of several, a running one comes first.

    If the project has moved, the result has the new root, although its record still has the old one.
    """
    candidates = known_meshes() if space is None else list(_called(space))
    own = [mesh for mesh in candidates if Path(mesh.root) == root]
    if not any(mesh.is_marked_in(root) for mesh in own):
        own = [replace(mesh, root=str(root)) for mesh in candidates if mesh.has_moved_to(root)] or own
    if not own and space is None:
        _refuse_if_unreadable(root)
    return max(own, key=lambda mesh: (mesh.running, (mesh.folder / "mesh.json").stat().st_mtime), default=None)


def _called(space: str) -> Iterator[Mesh]:
    """Yields the meshes whose name or alias is `space`. It reads no others, so a damaged one is not in its way."""
    numbered = cotal_home().glob(f"meshes/{check_space(space)[:56]}_[0-9]*/mesh.json")
    for name in (space, *(file.parent.name for file in numbered)):
        if (mesh := load_mesh(name)) and space in (mesh.space, mesh.alias):
            yield mesh


def lost_project(mesh: Mesh) -> str:
    """Tells the person how to reunite a mesh with a project that is no longer in its folder."""
    return (
        f"The mesh {mesh.space} was for {mesh.root}, which is gone: "
        f"if that project has moved, run `cotal up --space {mesh.space}` in it."
    )


def new_mesh(root: Path, space: str | None = None) -> Mesh:
    """Describes a mesh named `space` or after its project's folder, with a number if another mesh has that name."""
    name = space or _name_after(root)
    taken = {known.lower() for known, _ in _read_all()}
    names = (name, *(f"{name[:56]}_{number}" for number in range(2, len(taken) + 3)))
    free = next(candidate for candidate in names if candidate.lower() not in taken)
    return Mesh(space=free, root=str(root), alias=None if free == space else space)


def mesh_to_start(space: str | None) -> Mesh:
    """Returns the mesh that `cotal up` means here, which may be a new one. It refuses another project's."""
    root = find_root(Path.cwd())
    if own := project_mesh(root, space):
        return own
    if not space:
        return new_mesh(root)
    if not (known := load_mesh(space)):
        return Mesh(space=space, root=str(root))
    if not Path(known.root).is_dir():
        return replace(known, root=str(root))
    if enclosing_project(root) not in (None, Path(known.root)) and not known.invitation:
        raise CotalError(
            f"The mesh {space} belongs to {known.root}: run this there, or give this project's mesh another name.",
            "conflict",
        )
    return known


def find_mesh(space: str | None = None, *, reading: bool = False) -> Mesh:
    """Returns the mesh that is named, else this project's, else the `cotal use` choice, else the only one running.

    Inside a project, only a caller that is just `reading` falls back on another project's mesh.
    """
    root = find_root(Path.cwd())
    if space := space or os.environ.get("COTAL_SPACE"):
        return project_mesh(root, space) or named_mesh(space)
    project = enclosing_project(root)
    if own := project_mesh(root) or (project_mesh(project) if project and project != root else None):
        return own
    running = [mesh for mesh in known_meshes() if mesh.running]
    if running and project and not reading:
        others = " or ".join(f"`--space {mesh.space}` for the one in {mesh.root}" for mesh in running)
        raise CotalError(f"{project} has no mesh: start one with `cotal up`, or pass {others}.", "unavailable")
    chosen = chosen_space()
    if preferred := next((mesh for mesh in running if mesh.space == chosen), None):
        return preferred
    for name, error in unreadable_meshes().items():
        if name == chosen or is_locked(mesh_folder(name) / "broker.pid"):  # so it may be the one that is meant
            raise error
    if len(running) == 1:
        return running[0]
    if running:
        names = ", ".join(mesh.space for mesh in running)
        raise CotalError(f"Several meshes are running ({names}): pass --space, or choose one with `cotal use`.")
    raise CotalError("No mesh is running: start one with `cotal up`.", "unavailable")


def local_mesh(link: "JoinLink") -> Mesh | None:
    """Returns this machine's mesh, if the link points at it. Its credentials are offered to no other address."""
    mesh = load_mesh(link.space)
    address = link.servers[0].replace("//localhost:", "//127.0.0.1:").partition("//")[2]
    return mesh if mesh and address == mesh.url.partition("//")[2] else None
