"""The commands of the `manager` endpoint. A manager's instance is its id."""

# ruff: noqa: RUF012 - msgspec copies an empty default

from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta

from cotal.wire import limits
from cotal.wire.commands import Command, Contract, Nothing
from cotal.wire.presence import Status
from cotal.wire.terminal import Output, Size

# starting: launched, and not yet on the mesh. stopped: by `cotal down`, a crash or a reboot; its mail is kept.
State = Literal["starting", "running", "stopping", "stopped"]

WINDOWS = "windows"  # the directory tag of a manager that shows the project's agents in tmux or cmux
BUSY = "busy"  # the details of a refusal to restart an agent that is in a turn


class Definition(Contract, frozen=True, kw_only=True):
    name: str
    prompt: str
    model: str | None = None
    role: str | None = None
    agent: str | None = None
    subscribe: tuple[str, ...] | None = None
    allow_subscribe: tuple[str, ...] | None = None
    allow_publish: tuple[str, ...] | None = None
    variant: str | None = None
    description: str | None = None
    capabilities: tuple[str, ...] | None = None
    endpoints: tuple[Any, ...] | None = None


class OperatorChoices(Contract, frozen=True, kw_only=True):
    """What only the operator may decide about a launch."""

    order: dict[
        str, Any
    ]  # a `hosts.spawning.LaunchRequest`, which stands in for the catalog's persona and all overrides
    version: str  # of Cotal. A manager of another would pass over the parts of the order that it does not know
    exact_name: bool = False  # refuse a taken name, rather than numbering it
    runtime: str | None = None
    session: dict[str, str] = {}  # the runtime's variables, which say where to open the window
    window: bool = True  # False when the operator attaches instead; its teammates still get windows


class SpawnRequest(Contract, frozen=True, kw_only=True):
    persona: str
    name: str | None = None  # the agent's, in place of its persona's. A taken one is numbered
    role: str | None = None
    agent: str | None = None
    default_agent: str | None = None  # the caller's, which counts only when the persona names no host
    model: str | None = None
    variant: str | None = None
    launch_options: dict[str, Any] = {}
    cwd: str | None = None
    worktree: bool | str = False  # a git worktree of its own, or the one of this name; `cwd` then counts from there
    base: str | None = None  # what a new worktree starts from
    worktree_optional: bool = False  # do without one if the project is not a repository
    read_only: bool = False  # start it at the permission level `read`
    runtime: str | None = None
    events: bool | None = None
    key: str | None = None  # while the agent that this caller started under this key lasts, a repeat returns it
    # A run's repeat also resumes that agent if it has stopped, and `fresh` then begins a new conversation.
    lasting: bool = True  # False keeps its mail from any later agent of the same name
    fresh: bool = False  # take the name of a stopped agent, even though its conversation could be resumed
    narrow: bool = False  # refuse rights beyond the caller's own, even those that the operator has approved
    wait: Annotated[float, Meta(ge=1, le=limits.LONGEST_JOIN_SECONDS)] = limits.JOIN_SECONDS
    definition: Definition | None = None  # a persona for this launch alone, in place of the catalog's
    shell: str | None = None  # the key under which its caller shared an environment with this machine's managers
    operator: OperatorChoices | None = None


class AgentRow(Contract, frozen=True, kw_only=True):
    id: str
    name: str
    manager: str
    persona: str
    parent: str
    agent: str
    runtime: str
    cwd: str
    state: State
    started_at: int
    pid: int | None  # the host's
    role: str | None
    model: str | None
    variant: str | None
    key: str | None  # the spawn request's
    status: Status  # on the mesh; only `ps` looks it up
    paused: bool = False  # likewise
    worktree: str | None = None  # its name
    branch: str | None = None
    tokens: int | None = None  # in all its launches, where its host reports them
    withheld: str | None = None  # a sentence on what its launch kept from it
    in_run: bool = False  # a workflow started it
    crashed: bool = False  # it ended unasked, and not with the mesh
    stuck: str | None = None  # a sentence on why it is still starting, once that needs a person


class Spawned(Contract, frozen=True, kw_only=True):
    """How a launch went. The agent has joined if its state is `running`, and was otherwise left to go on starting."""

    agent: AgentRow
    repeated: bool = False  # an earlier request started it
    reopened: bool = False  # it goes on with an earlier conversation
    screen: str = ""
    asking: str | None = None  # a sentence, when the screen shows a dialog that its host is known to ask

    @property
    def summary(self) -> str:
        agent = self.agent
        pins = ((key, getattr(agent, key)) for key in ("role", "model", "variant", "manager", "branch"))
        facts = ", ".join([f"id {agent.id}", agent.agent, *(f"{key} {value}" for key, value in pins if value)])
        if agent.state == "running":
            again = " It goes on with an earlier conversation." if self.reopened and not self.repeated else ""
            return f"{'Already started' if self.repeated else 'Started'} {agent.name} ({facts}). It has joined.{again}"
        why = f"It is blocked: {self.asking}" if self.asking else "It is still starting, or blocked on a prompt."
        again = " No second copy was started." if self.repeated else ""
        return f"Launch status uncertain: {agent.name} ({facts}) has not joined, and is left running. {why}{again}"


class Target(Contract, frozen=True):
    name: str  # or id


class Despawn(Contract, frozen=True):
    name: str  # or id
    graceful: bool = True


class ResumeRequest(Contract, frozen=True, kw_only=True):
    name: str  # or id
    fresh: bool = False  # begin a new conversation
    shell: str | None = None  # as for a spawn
    wait: Annotated[float, Meta(ge=1, le=limits.LONGEST_JOIN_SECONDS)] = limits.JOIN_SECONDS


class Quit(Contract, frozen=True):
    graceful: bool = True


class AgentList(Contract, frozen=True):
    agents: tuple[AgentRow, ...] = ()
    version: str | None = None  # the manager's


class ScreenText(Contract, frozen=True):
    text: str
    size: Size = Size()


class ReadTerminal(Contract, frozen=True):
    name: str
    offset: int | None = None


class TypeKeys(Contract, frozen=True):
    name: str
    data: bytes


class ResizeTerminal(Contract, frozen=True):
    name: str
    size: Size


class PersonaRow(Contract, frozen=True):
    """A name alone, unless the caller owns the file."""

    name: str
    owned: bool = False
    role: str | None = None
    model: str | None = None
    description: str | None = None


class Personas(Contract, frozen=True):
    personas: tuple[PersonaRow, ...] = ()


class PersonaFile(Contract, frozen=True):
    text: str


SPAWN = Command("manager", "spawn", SpawnRequest, Spawned, "spawn", timeout=limits.LONGEST_JOIN_SECONDS + 60)
DESPAWN = Command("manager", "despawn", Despawn, AgentRow, "spawn", timeout=60)
RESUME = Command("manager", "resume", ResumeRequest, Spawned, "owner", timeout=SPAWN.timeout)
RESTART = Command("manager", "restart", ResumeRequest, Spawned, "owner", timeout=SPAWN.timeout + 60)
QUIT = Command("manager", "quit", Quit, AgentRow, "peer", targeted=True)
PS = Command("manager", "ps", Nothing, AgentList, "anyone", "read")

# Keys typed into a terminal carry the user's authority, and a screen shows private mail.
SCREEN = Command("manager", "screen", Target, ScreenText, "owner", "read")
READ = Command("manager", "read", ReadTerminal, Output, "owner", "read", timeout=5)
INPUT = Command("manager", "input", TypeKeys, Nothing, "owner")
RESIZE = Command("manager", "resize", ResizeTerminal, Nothing, "owner")

DEFINE = Command("manager", "define-persona", Definition, PersonaRow, "spawn")
PERSONAS = Command("manager", "personas", Nothing, Personas, "spawn", "read")
SHOW_PERSONA = Command("manager", "show-persona", Target, PersonaFile, "spawn", "read")


def spawning(request: SpawnRequest) -> Command[SpawnRequest, Spawned]:
    """Gives SPAWN, with time for a worktree's set-up where there may be one."""
    return replace(SPAWN, timeout=SPAWN.timeout + limits.SETUP_SECONDS) if request.worktree else SPAWN
