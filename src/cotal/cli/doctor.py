"""Checking a machine and its mesh, or one agent."""

import asyncio
import os
from argparse import ArgumentParser, Namespace
from collections.abc import AsyncIterator

from cotal.agent.identity import project_root
from cotal.cli.output import add_json, confirm, progress, say, say_json
from cotal.cli.target import add_target, check_is_operator, login_for, only_reading
from cotal.doctor import agent, live, machine
from cotal.doctor.findings import Finding, fail
from cotal.doctor.mesh import check_mesh
from cotal.hosts import catalog
from cotal.mesh.client import connect
from cotal.wire.errors import CotalError
from cotal.workspace.meshes import find_mesh


def doctor_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="say why this agent is not answering")
    parser.add_argument("--live", action="store_true", help="also spend one short turn of each host's real model")
    parser.add_argument("--agent", metavar="HOST", help="check only this host")
    parser.add_argument("-y", "--yes", action="store_true", help="with --live, do not ask first")
    add_json(parser)
    add_target(parser, acts=True)


async def doctor(args: Namespace) -> int:
    """Exits with 1 if a check fails. A warning does not count.

    examples:
    cotal doctor
    cotal doctor ann
    cotal doctor --live --agent claude
    """
    if args.name is not None and (args.live or args.agent):
        raise CotalError("--live and --agent check hosts, not one agent: leave out the name.")
    if args.name is None and (args.creds or args.server):
        raise CotalError("--creds and --server go with an agent's name: the other checks are of this machine.")
    if not args.live:
        only_reading(args)
    found = []
    async for finding in _everything(args) if args.name is None else _one_agent(args):
        found.append(finding)
        if not args.json:
            status = "FAIL" if finding.status == "fail" else finding.status
            say(f"{status:<6}{finding.check:<15} {finding.text}".replace("\n", "\n" + " " * 22))
    if args.json:
        say_json(found)
    return int(any(finding.status == "fail" for finding in found))


async def _one_agent(args: Namespace) -> AsyncIterator[Finding]:
    async with connect(login_for(args)) as client:
        async for finding in agent.diagnose(client, args.name):
            yield finding


async def _everything(args: Namespace) -> AsyncIterator[Finding]:
    check_is_operator(args)
    root = project_root(args.space)
    hosts = [catalog.load(args.agent).name] if args.agent else machine.installed_hosts(os.environ)
    cost = f"This starts {', '.join(hosts)} and spends one short turn of each on your own login"
    if args.live and hosts and not (args.yes or confirm(f"{cost}. Go ahead?")):
        raise CotalError(f"{cost}: answer y, or add --yes.", "cancelled")
    yield machine.broker_program()
    for finding in (*machine.lost_projects(root), *machine.project_files(root)):
        yield finding
    checked = await asyncio.gather(*(asyncio.to_thread(machine.host, name, root, os.environ) for name in hosts))
    for finding in checked or machine.no_host(os.environ):
        yield finding
    try:
        mesh = find_mesh(args.space)
    except CotalError as error:
        yield fail("broker", error)
        return
    for finding in machine.keys(mesh):
        yield finding
    carries_mail = False
    async for finding in check_mesh(mesh):
        carries_mail = carries_mail or (finding.check, finding.status) == ("round trip", "ok")
        yield finding
    if args.live and not hosts:
        yield fail("live", "There is no host to try: install one.")
    elif args.live and carries_mail:
        async with connect(mesh.login("operator")) as client:
            for usable in (finding.check for finding in checked if finding.status == "ok"):
                with progress(f"Waiting for {usable} to answer"):
                    finding = await live.one_turn(client, usable, root)
                yield finding
