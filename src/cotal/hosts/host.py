"""The launch side of a host adapter: what a launcher asks for, and what an adapter must answer.

An adapter subclasses `Host` and names the class in the entry point group `cotal.hosts`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from cotal.system.programs import HOME_VARIABLE
from cotal.wire.errors import CotalError
from cotal.wire.names import quote
from cotal.wire.rights import Level

Feature = Literal[
    "model", "variant", "prompt", "options", "fork", "continue", "subagent", "mcp_servers", "permission_mode"
]


class Resume(Struct, frozen=True):
    """An earlier session to start from. A fork copies it and leaves it untouched; otherwise it goes on itself."""

    session: str
    fork: bool = True


class LaunchSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Everything that one launch asks of its host."""

    host: str
    cwd: str
    folder: str = ""  # mode 0700, and deleted when the agent ends; not yet made at preflight
    persona: str = ""
    model: str | None = None
    variant: str | None = None
    prompt: str | None = None  # the operator's own words only: a first turn carries the user's authority
    options: dict[str, Any] = {}
    resume: Resume | None = None
    mcp_servers: dict[str, dict[str, Any]] = {}  # in .mcp.json form, with ${VAR} left as references
    permission_mode: str | None = None
    subagent: dict[str, Any] = {}  # the keys of a Claude Code subagent that bind the agent, such as `tools`
    denied_folders: tuple[str, ...] = ()  # where Cotal's keys are: the host's own rules should keep its tools out
    commit_folders: tuple[str, ...] = ()  # outside its worktree: a sandbox that lets it edit should let it write these
    protected_files: tuple[str, ...] = ()  # in those folders, and not to be written
    own_servers: bool = False  # the user's own MCP servers are not to be withheld
    pass_env: tuple[str, ...] = ()  # further variables that the operator lets through, by name or pattern
    env: dict[str, str] = {}  # the persona's own variables, with ${VAR} left as references
    variables: dict[str, str] = {}  # the connector's COTAL_* variables

    def features(self) -> list[Feature]:
        """Lists what the host must support for this launch."""
        requested: dict[Feature, object] = {
            "model": self.model,
            "variant": self.variant,
            "prompt": self.prompt,
            "options": self.options,
            "fork": self.resume and self.resume.fork,
            "continue": self.resume and not self.resume.fork,
            "subagent": self.subagent,
            "mcp_servers": self.mcp_servers,
            "permission_mode": self.permission_mode,
        }
        return [feature for feature, value in requested.items() if value]

    @property
    def denied_words(self) -> list[str]:
        """Lists the end of each denied path, which a command holds whether the path begins with /, ~ or a variable."""
        folders = map(Path, self.denied_folders)
        ends = [Path(home, folder.name) for folder in folders for home in (folder.parent.name, "COTAL_HOME")]
        spellings = ((end.as_posix(), str(end), str(end).replace("\\", r"\\")) for end in ends)  # the last as in JSON
        return [words for same in spellings for words in dict.fromkeys(same)]

    def write(self, name: str, content: str | bytes) -> str:
        """Puts a file in the launch folder, which keeps its content off the command line, and returns its path."""
        file = Path(self.folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.touch(mode=0o600)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return str(file)


class Program(Struct, frozen=True):
    """A host as it is installed here."""

    path: str
    version: tuple[int, ...]


class Launch(Struct, frozen=True):
    """What to run in a terminal, in the spec's `cwd`."""

    argv: tuple[str, ...]
    env: dict[str, str] = {}


class Dialog(Struct, frozen=True):
    """A question that a host asks before it starts. Cotal names it to the operator and never answers it."""

    text: str  # on screen while it is up
    asks: str  # completes "HOST is asking ..."


class Host(ABC):
    """How to find, check and start one kind of coding agent."""

    name: str  # as in --agent
    title: str
    command: str  # looked for on PATH, unless COTAL_<NAME>_BIN is set
    install: str  # the command that installs or updates it
    oldest: tuple[int, ...] = ()  # empty where the version need not be asked
    tested: tuple[int, ...] = ()  # the newest version that the tests run
    supports: frozenset[Feature] = frozenset()
    inherits: tuple[str, ...] = ()  # shell patterns for the variables that hold its login and provider settings
    withholds: tuple[str, ...] = ()  # those among them that belong to one running session
    dialogs: tuple[Dialog, ...] = ()
    quits_by_keys: bool = False  # with nothing typed, even an exit with status 0 is a signal's doing
    # Its own permission mode for each level that it can keep to. A host that has no modes keeps to none but `full`.
    modes: ClassVar[Mapping[Level, str | None]] = {"full": None}

    def withheld_servers(self, cwd: str, environ: Mapping[str, str]) -> dict[str, Any]:
        """Returns the user's own MCP servers, which a launch leaves out unless its spec has `own_servers`."""
        return {}

    def inherited(self, environ: Mapping[str, str]) -> tuple[str, ...]:
        """Lists the variables that the host needs. Override it where they depend on its settings."""
        return self.inherits

    def check(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> None:  # noqa: B027
        """Raises CotalError for what only this host knows to be wrong, such as a resume id. Writes nothing."""

    def drawbacks(self, environ: Mapping[str, str]) -> list[str]:
        """Says what works less well under this machine's settings for the host. `cotal doctor` warns of each."""
        return []

    @abstractmethod
    def launch(self, spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
        """Returns the command line, and the variables to add to `environ`, which is already allow-listed."""

    def untested(self, program: Program) -> str | None:
        """Says so if the program is newer than the tested version. A fault that this may explain then names it."""
        found, tested = (".".join(map(str, version)) for version in (program.version, self.tested))
        return f"{self.title} {found} is newer than the tested {tested}" if () < self.tested < program.version else None

    def asking(self, screen: str) -> str | None:
        """Describes the start-up dialog on this screen in a sentence, if it is a known one."""
        words = "".join(screen.split())  # a narrow terminal wraps lines anywhere
        dialog = next((dialog for dialog in self.dialogs if "".join(dialog.text.split()) in words), None)
        return f"{self.title} is asking {dialog.asks}." if dialog else None


def settings_folder(environ: Mapping[str, str], variable: str, in_home: str) -> Path:
    """Returns the folder that `variable` names, or else its usual place in the user's home."""
    return Path(environ.get(variable) or Path(environ.get(HOME_VARIABLE) or Path.home(), in_home))


def check_choice(host: Host, what: str, value: str | None, choices: Collection[str]) -> None:
    """Refuses a value that is not among the host's. Most hosts would only warn, and run with their default."""
    if value is not None and value not in choices:
        raise CotalError(f"{host.title} has no {what} {quote(value)}; use one of {', '.join(choices)}.")


def as_list(value: object) -> list[object]:
    """Returns an option's values, whether it was given one or a list."""
    return list(value) if isinstance(value, list | tuple) else [value]


def flags_from(options: Mapping[str, object], *, joined: bool = True) -> Iterator[str]:
    """Turns launch options into flags. A value that is `joined` to its flag cannot pose as another flag."""
    for key, value in options.items():
        for item in as_list(value):
            if item is True or item in ("true", ""):
                yield f"--{key}"
            elif item is not False and item != "false":
                yield from [f"--{key}={item}"] if joined else [f"--{key}", str(item)]
