"""How each effect, scope and event is called. The checker and the interpreter both read this table."""

from typing import NamedTuple

from cotal.lang import rules
from cotal.lang.rules import Rule, anything, key_part, milliseconds


class Signature(NamedTuple):
    """A parameter or option without a rule holds the program's functions or own data, and is not recorded."""

    name: str
    parameters: dict[str, Rule | None]
    options: dict[str, Rule | None]
    required: dict[str, str]  # each option that must be given, with the code for its absence
    doc: str
    example: str

    def __str__(self) -> str:
        options = ", ".join(key if key in self.required else f"{key}?" for key in self.options)
        return f"{self.name}({', '.join([*self.parameters, *([f'{{ {options} }}'] if options else [])])})"


def _table(*signatures: Signature) -> dict[str, Signature]:
    return {signature.name: signature for signature in signatures}


_NAME: dict[str, Rule | None] = {"name": key_part}
_NAMED = {"name": "L3012"}
_PROMPT: dict[str, Rule | None] = {"prompt": rules.text, "input": anything}

EFFECTS = _table(
    Signature(
        "spawn",
        {"persona": rules.persona},
        _NAME
        | {"worktree": key_part, "join": rules.channels, "role": anything, "permits": rules.permits}
        | {"supervise": rules.supervise, "onFork": anything, "events": anything, "cwd": rules.absolute_path}
        | {"placement": rules.placement, "runtime": anything, "tree": rules.agent, "readOnly": anything},
        {},
        "Starts an agent and returns its handle.",
        'const coder = await spawn("coder", { worktree: "fix" })',
    ),
    Signature(
        "turn",
        {"agent": rules.agent},
        _NAME | _PROMPT | {"deadline": milliseconds},
        _NAMED,
        "Gives an agent one turn, and returns { status, closingWords, to?, note?, at }.",
        'await turn(coder, { name: "build", prompt: "Fix the parser.", deadline: "30m" })',
    ),
    Signature(
        "ask",
        {"agent": rules.agent},
        _NAME | _PROMPT | {"schema": rules.schema, "deadline": milliseconds, "attempts": rules.count},
        _NAMED | {"schema": "L4022"},
        "Asks an agent for a record with the fields of the schema.",
        'await ask(coder, { name: "estimate", schema: { days: "number" } })',
    ),
    Signature(
        "checkpoint",
        {"name": key_part, "prompt": anything},
        {"schema": anything, "timeout": milliseconds, "onExpiry": anything, "to": anything},
        {},
        "Waits for a person's answer, and returns { status, value?, by?, artifact?, at }.",
        'await checkpoint("approve", "Ship it?", { timeout: "4h", onExpiry: "proceed" })',
    ),
    Signature("sleep", {"duration": milliseconds}, _NAME, {}, "Waits for a length of time.", 'await sleep("10m")'),
    Signature(
        "wait",
        {"event": rules.event},
        _NAME | {"timeout": milliseconds},
        {},
        "Waits for an event and returns its value, or null at the timeout.",
        'await wait(message(channel("builds")), { timeout: "1h" })',
    ),
    Signature(
        "notify",
        {"agents": rules.agents, "fact": rules.fact},
        _NAME,
        {},
        "Leaves a notice for each agent's next turn.",
        'await notify([coder], { decision: "review", outcome: "needs-work" })',
    ),
    Signature(
        "monitor", {"agent": rules.agent}, _NAME, {}, "Lets the program wait for down(agent).", "await monitor(coder)"
    ),
    Signature(
        "exec",
        {"command": rules.command},
        _NAME | {"tree": rules.agent, "deadline": milliseconds, "repeatable": anything},
        {},
        "Runs a command in an agent's folder or the project, and returns { status, output, timedOut }.",
        'await exec(["npm", "test"], { tree: coder, deadline: "10m", repeatable: true })',
    ),
    Signature(
        "land",
        {"agent": rules.agent},
        _NAME | {"squash": anything, "into": rules.text, "check": rules.text},
        {},
        "Lands the agent's branch through the queue, and returns { state, summary, commit, files, log }.",
        "await land(coder, { squash: true })",
    ),
    Signature(
        "addTask",
        {"text": rules.text},
        _NAME | {"to": rules.assignee, "after": rules.tasks, "priority": anything},
        {},
        "Adds a task to the board, and returns its handle.",
        'await addTask("Write the release notes.", { to: coder })',
    ),
)

SCOPES = _table(
    Signature(
        "parallel",
        {"branches": None},
        _NAME,
        {},
        "Runs every branch at once and returns their results. The first failure cancels the rest.",
        'await parallel({ a: () => sleep("1m"), b: () => turn(coder, { name: "build" }) })',
    ),
    Signature(
        "race",
        {"branches": None},
        _NAME,
        {},
        "Returns { index, value } of the first branch to end, and cancels the rest.",
        'await race({ late: () => sleep("1h"), built: () => turn(coder, { name: "build" }) })',
    ),
    Signature(
        "fanOut",
        {"items": None, "fn": None},
        _NAME | {"key": None},
        _NAMED,
        "Runs fn(item, i) for every item at once, and returns the results in order.",
        'await fanOut(["api", "ui"], (part) => spawn("coder"), { name: "hire", key: (part) => part })',
    ),
    Signature(
        "conclave",
        {"members": rules.agents, "fn": None},
        _NAME | {"channel": rules.channel_name},
        _NAMED,
        "Keeps the members in one channel while fn(channel) runs.",
        'await conclave([coder], (room) => turn(coder, { name: "build" }), { name: "huddle" })',
    ),
    Signature(
        "once",
        {"fn": None},
        _NAME,
        _NAMED,
        "Runs asks that must not be put twice: after a crash, a person says how the open one ended.",
        'await once(() => ask(coder, { name: "deploy", schema: {} }), { name: "release" })',
    ),
    Signature(
        "waitUntil",
        {"probe": None},
        _NAME | {"every": milliseconds, "deadline": milliseconds, "terminal": None},
        _NAMED | {"every": "L3046", "deadline": "L3046"},
        "Calls the probe until terminal(observation) holds, by default until it is not null.",
        'await waitUntil(() => ask(coder, { name: "ci", schema: {} }), { name: "green", every: "5m", deadline: "2h" })',
    ),
)

CONSTRUCTORS = _table(
    Signature("channel", {"name": rules.channel_name}, {}, {}, "Names a channel.", 'channel("builds")'),
    Signature(
        "message",
        {"channel": rules.channel},
        {"from": rules.agent, "matches": rules.pattern},
        {},
        "The event of a post to the channel.",
        'message(channel("builds"), { from: coder, matches: "^green" })',
    ),
    Signature(
        "idle",
        {"channel": rules.channel, "duration": rules.duration},
        {},
        {},
        "The event of the channel staying silent for that long.",
        'idle(channel("builds"), "10m")',
    ),
    Signature("replied", {"agent": rules.agent}, {}, {}, "The event of the agent ending a turn.", "replied(coder)"),
    Signature("down", {"agent": rules.agent}, {}, {}, "The event of a monitored agent dying.", "down(coder)"),
    Signature(
        "taskClosed", {"task": rules.task}, {}, {}, "The event of a task being done or cancelled.", 'taskClosed("T12")'
    ),
)

STEPS = EFFECTS | SCOPES
SIGNATURES = STEPS | CONSTRUCTORS

# These came after the first release, so a program may already use their names for its own variables.
UNRESERVED = frozenset({"exec", "land", "addTask", "taskClosed"})
