"""Finds the hosts, chooses one, and checks and builds a launch on it."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from cotal.hosts import environment
from cotal.hosts.host import Feature, Host, Launch, LaunchSpec, Program
from cotal.hosts.version_probe import probe_version
from cotal.system.programs import direct_command, find_program
from cotal.wire.errors import CotalError
from cotal.wire.names import did_you_mean, quote

DEFAULT = "claude"
PREFERRED = (DEFAULT, "codex", "opencode", "pi", "hermes")

_OPTION = re.compile(r"[A-Za-z][A-Za-z0-9_.-]*")
_UNSUPPORTED: dict[Feature, str] = {
    "model": "cannot be given a model; leave out --model and the persona's `model:`",
    "variant": "has no model variants; leave out --variant and the persona's `variant:`",
    "prompt": "cannot be given a first prompt; leave out --prompt and send it a DM instead",
    "options": "takes no launch options; leave out --opt and the persona's `launchOptions:`",
    "fork": "cannot fork an existing session; leave out --resume",
    "continue": "cannot reopen an earlier session; start it afresh",
    "subagent": "cannot hold an agent to the persona's {keys}; use --agent claude, or take that out of the persona",
    "mcp_servers": "cannot be given shared MCP servers; pass --share-tools none",
    "permission_mode": "has no permission modes; leave the mode out",
}


@cache
def _registered() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="cotal.hosts")}


def names() -> list[str]:
    """Lists the registered hosts, the preferred ones first."""
    return [name for name in dict.fromkeys([*PREFERRED, *sorted(_registered())]) if name in _registered()]


def load(name: str) -> Host:
    if entry := _registered().get(name):
        host: Host = entry.load()()
        return host
    choices = f"pass --agent with one of {', '.join(names())}"
    raise CotalError(f"There is no host {quote(name)}; {choices}.{did_you_mean(name, names())}", "not-found")


def choose(*candidates: str | None) -> Host:
    """Loads the first host named. The order is --agent, the persona's, the caller's default and the manager's."""
    return load(next(filter(None, candidates), DEFAULT))


def is_installed(host: Host, environ: Mapping[str, str]) -> bool:
    """Says whether the host is on PATH, or a variable says where it should be."""
    return bool(environ.get(_program_variable(host)) or _locate(host, environ))


def first_installed(environ: Mapping[str, str]) -> Host:
    for host in map(load, names()):
        if _locate(host, environ):
            return host
    commands = "; ".join(f"{host.title} with `{host.install}`" for host in map(load, names()))
    raise CotalError(f"No coding agent is installed here, so install one: {commands}.", "failed-precondition")


def preflight(spec: LaunchSpec, environ: Mapping[str, str]) -> Program:
    """Refuses a launch that cannot work, before anything is minted or written. Blocks while it asks the version."""
    host = load(spec.host)
    for feature in spec.features():
        if feature not in host.supports:
            keys = " and ".join(f"`{key}:`" for key in spec.subagent)
            raise CotalError(f"{host.title} {_UNSUPPORTED[feature].format(keys=keys)}.", "unimplemented")
    for key in spec.options:
        if not _OPTION.fullmatch(key):
            raise CotalError(f"{quote(key)} is not a launch option: start with a letter and leave out the dashes.")
    if not Path(spec.cwd).is_dir():
        raise CotalError(f"There is no folder {quote(spec.cwd, 300)} to start in; create it first.", "not-found")
    allowed = environment.inherited(host, spec, environ)
    program = find(host, allowed)
    host.check(spec, program, allowed)
    return program


def build(spec: LaunchSpec, program: Program, environ: Mapping[str, str]) -> Launch:
    """Returns the command line and its whole environment. The host may write into `spec.folder`."""
    host = load(spec.host)
    allowed = environment.inherited(host, spec, environ) | spec.variables
    launch = host.launch(spec, program, allowed)
    try:
        return Launch(tuple(direct_command(launch.argv, allowed)), allowed | launch.env)
    except OSError as error:
        raise CotalError(f"{launch.argv[0]} cannot be started: {error.strerror}.", "failed-precondition") from error


def find(host: Host, environ: Mapping[str, str]) -> Program:
    """Finds the host's program, and refuses one that is missing or too old."""
    path = _locate(host, environ)
    if path is None:
        if configured := environ.get(_program_variable(host)):
            raise CotalError(
                f"{_program_variable(host)} is {quote(configured, 300)}, which is not a program; correct or unset it."
            )
        raise CotalError(
            f"{host.title} is not installed (no `{host.command}` on PATH); install it with `{host.install}`.",
            "failed-precondition",
        )
    version = probe_version(host, path, environ) if host.oldest else ()
    if version < host.oldest:
        found, oldest = (".".join(map(str, numbers)) for numbers in (version, host.oldest))
        raise CotalError(
            f"{host.title} {found} is too old, Cotal needs {oldest} or newer; update it with `{host.install}`.",
            "failed-precondition",
        )
    return Program(path, version)


def _program_variable(host: Host) -> str:
    return f"COTAL_{host.name.upper().replace('-', '_')}_BIN"


def _locate(host: Host, environ: Mapping[str, str]) -> str | None:
    return find_program(environ.get(_program_variable(host)) or host.command, environ)
