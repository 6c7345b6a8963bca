"""Growing and shrinking the team, through a manager."""

import os
from typing import TYPE_CHECKING, Annotated, Any

from msgspec import field
from msgspec.structs import asdict

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft
from cotal.wire.text import for_model, one_line

if TYPE_CHECKING:
    from cotal.wire.commands import A, Command, R


async def _ask(call: Call, command: "Command[A, R]", args: "A", pin: str | None = None) -> "R":
    from cotal.mesh.managers import Managers

    joined = await call.peer.ready()
    try:
        return await Managers(joined.client).call_nearest(command, args, joined.outbox.me, pin)
    except CotalError as error:  # it may quote a host's last output
        raise CotalError(for_model(str(error)), error.code, error.outcome) from None


class SpawnArguments(Arguments, frozen=True):
    name: Annotated[str, "A persona, or default"]
    as_: Annotated[str | None, "Its own name"] = field(default=None, name="as")
    prompt: Annotated[str | None, "Its first task. It has none of your context"] = None
    role: str | None = None
    agent: Annotated[str | None, "claude, codex…"] = None
    model: str | None = None
    variant: str | None = None
    launch_options: dict[str, Any] | None = None
    cwd: str | None = None
    worktree: Annotated[bool, "Its own git branch"] = False
    base: str | None = None
    events: bool | None = None
    instance: str | None = None


@tool("Start a teammate: a real agent that joins as a peer.", core=True, needs="spawn")
async def spawn(call: Call, args: SpawnArguments) -> str:
    import asyncio

    from cotal.wire.manager import SpawnRequest, spawning
    from cotal.workspace.work import describe_start

    chosen = {key: value for key, value in asdict(args).items() if key not in ("name", "as_", "prompt", "instance")}
    chosen["launch_options"] = args.launch_options or {}
    request = SpawnRequest(
        persona=args.name, name=args.as_, default_agent=os.environ.get("COTAL_DEFAULT_AGENT") or None, **chosen
    )
    spawned = await _ask(call, spawning(request), request, args.instance)
    place = await asyncio.to_thread(describe_start, spawned.agent.cwd) if spawned.agent.branch else ""
    where = f"It works in {spawned.agent.cwd}. {place}".rstrip()
    landing = "When it is done, review and land its commits with cotal_worktree." if spawned.agent.branch else ""
    lines = [for_model(line) for line in (spawned.summary, where, landing, spawned.agent.withheld) if line]
    if spawned.agent.state != "running":
        lines += [
            "Watch the roster: once it has joined, spawning again starts a second agent.",
            f"Your user can see and answer its screen with `cotal attach {spawned.agent.name}`.",
            *(f"| {for_model(line)}" for line in spawned.screen.splitlines()),
        ]
    if args.prompt and args.prompt.strip():
        lines.append(await _send_prompt(call, spawned.agent.id, args.prompt, spawned.repeated))
    return "\n".join(lines)


async def _send_prompt(call: Call, agent: str, prompt: str, repeated: bool) -> str:
    if repeated:
        return "The prompt was not sent again: if it is new, send it with cotal_dm."
    try:
        sent = await call.peer.send(Draft("dm", agent, prompt, wants_reply=True))
        return f"Prompt: {sent.line}\n{sent.next_step or 'Its result, or why none came, arrives as mail.'}"
    except CotalError as error:
        return f"It is started, but its prompt was not confirmed stored, so send it with cotal_dm. {error}"


class DespawnArguments(Arguments, frozen=True):
    name: Annotated[str | None, "Omit to stop yourself"] = None
    graceful: Annotated[bool, "false: kill at once"] = True


@tool("Stop a teammate (needs the spawn capability) or yourself.")
async def despawn(call: Call, args: DespawnArguments) -> str:
    from cotal.mesh.endpoints import check_may_call
    from cotal.mesh.managers import Managers
    from cotal.wire import manager

    client, outbox, _ = await call.peer.ready()
    if args.name is not None:
        check_may_call(outbox.me.rights, manager.DESPAWN)
        agent = await Managers(client).despawn(args.name, graceful=args.graceful)
    elif outbox.me.held_by:
        agent = await Managers(client).call(manager.QUIT, manager.Quit(graceful=args.graceful), outbox.me.held_by)
    else:
        raise CotalError("No manager started you, so only your user can end this session.", "failed-precondition")
    return f"Stopped {one_line(agent.name)}." if agent.state == "stopped" else "You are being stopped."


class PersonaArguments(Arguments, frozen=True):
    name: Annotated[str, "Letters, digits, _ or -"]
    prompt: Annotated[str, "Its system prompt, or a whole agent file"]
    model: str | None = None
    role: str | None = None
    agent: Annotated[str | None, "Host: claude, codex…"] = None
    subscribe: Annotated[tuple[str, ...] | None, "Channels it joins. Default: none"] = None
    allow_subscribe: Annotated[tuple[str, ...] | None, "Channels it may read. Default: subscribe"] = None
    allow_publish: Annotated[tuple[str, ...] | None, "Channels it may post to. Default: none"] = None
    announce: Annotated[str | None, "A channel to post the news on. Default: none"] = None


@tool("Save a persona for cotal_spawn, with no more channels than you have.", needs="spawn")
async def persona(call: Call, args: PersonaArguments) -> str:
    from cotal.wire.manager import DEFINE, Definition

    await _ask(call, DEFINE, Definition(**{key: value for key, value in asdict(args).items() if key != "announce"}))
    saved = f"Saved the persona {args.name}: start it with cotal_spawn."
    if not args.announce:
        return saved
    try:
        sent = await call.peer.send(Draft("channel", args.announce, f"I defined the persona {args.name}."))
        return f"{saved} {sent.line}"
    except CotalError as error:
        return f"{saved} It was not announced. {error}"


class PersonasArguments(Arguments, frozen=True):
    name: Annotated[str | None, "One that you defined, to read in full"] = None


@tool("List the personas that can be spawned.", read_only=True, needs="spawn")
async def personas(call: Call, args: PersonasArguments) -> str:
    from cotal.wire import manager
    from cotal.wire.commands import Nothing

    if args.name is not None:
        return for_model((await _ask(call, manager.SHOW_PERSONA, manager.Target(name=args.name))).text)
    lines = []
    for row in (await _ask(call, manager.PERSONAS, Nothing())).personas:
        facts = ", ".join(["yours", *(f"{k} {v}" for k, v in (("role", row.role), ("model", row.model)) if v)])
        lines.append(one_line(f"{row.name} ({facts}): {row.description}", 400) if row.owned else row.name)
    return "\n".join(lines) or "There are no personas yet: define one with cotal_persona."
