import asyncio
import json
import subprocess
import time

import pytest
from msgspec.structs import replace

from cotal.mesh.client import connect
from cotal.wire import limits
from cotal.wire.registry import REVOKE, Applicant, Revoke
from cotal.wire.rights import Rights
from tests.rig.network import machines
from tests.rig.space import COTAL, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def site():
    """A mesh, its operator's laptop, a colleague's machine, and one that has not been let in."""
    with machines(4) as (server, laptop, pat, stranger):
        server.serve("--space", "demo")
        server.invited(laptop, "laptop", "--same-owner")
        server.invited(pat, "pat", "--allow-subscribe", "general", "--allow-publish", "general", "--roles", "tester")
        yield server, laptop, pat, stranger


def supervise(machine):
    process = machine.start("sh", "-c", 'exec "$0" supervise 2>supervise.log', COTAL, stdout=subprocess.PIPE)
    assert "serves" in process.stdout.readline()
    return process


def files(machine):
    return [file.name for file in machine.home.path.glob(".cotal/meshes/**/*")]


def test_a_used_expired_or_altered_link_or_a_wrong_certificate_is_refused_and_changes_nothing(site):
    server, laptop, _, stranger = site
    brief = server.cotal("invite", "brief", "--expires", "1s").strip()
    link = server.cotal("invite", "once").strip()

    def flipped(at):
        return link[:at] + ("A" if link[at] != "A" else "B") + link[at + 1 :]

    for altered, cause in {
        flipped(link.index("~") - 20): "damaged or altered",
        flipped(link.index("~") + 20): "damaged or altered",
        flipped(link.index("pin=") + 10): "wrong certificate (it is not the one that the link pins)",
        link.partition("?")[0]: "wrong certificate (self",
        link.replace("/demo", "/other"): "for the space demo",
    }.items():
        assert cause in stranger.refused("join", "--link", altered)
    assert "of its own named demo" in server.refused("join", "--link", link)
    time.sleep(2)  # expiry counts in whole seconds
    assert "has expired" in stranger.refused("join", "--link", brief)
    assert not files(stranger)

    elsewhere = str(laptop.home.path / "second")
    laptop.cotal("join", "--link", link, "--name", "first", COTAL_HOME=elsewhere)
    laptop.cotal("roster", COTAL_LINK=link, COTAL_HOME=elsewhere)  # the same machine may repeat it
    assert "been used" in stranger.refused("join", "--link", link)

    withdrawn = server.cotal("invite", "nobody").strip()
    assert {"name": "nobody", "state": "invited"}.items() <= server.json("machines")[-1].items()
    server.cotal("revoke", "nobody")
    assert "used or revoked" in stranger.refused("join", "--link", withdrawn)
    assert not files(stranger)


def test_a_guest_gets_no_signing_key_and_no_more_than_its_invitation(site):
    server, laptop, pat, _ = site
    secret = (server.state / "store/secret").read_text()
    for machine in (laptop, pat):
        assert sorted(files(machine)) == ["demo", "lock", "machine.creds", "mesh.json", "store"]
        assert all(secret not in file.read_text() for file in machine.home.path.glob(".cotal/meshes/**/*.*"))
    assert "posting to board" in pat.refused("mint", "wide", "--allow-publish", "board")
    assert "the role reviewer" in pat.refused("mint", "thief", "--role", "reviewer")
    assert "the admin profile" in pat.refused("mint", "boss", "--profile", "admin")
    assert "is taken" in pat.refused("mint", "operator")
    assert "only the operator" in pat.refused("invite", "friend")
    assert "another owner" in pat.refused("revoke", "laptop")
    assert "part of the mesh" in server.refused("revoke", "operator")
    pat.mint("helper", "--role", "tester", "--allow-publish", "general")


def test_revoking_an_agent_frees_its_name_and_keeps_its_mail_for_the_same_persona(site):
    server, _, pat, _ = site
    pat.mint("squatter")
    assert "revoke its holder" in server.refused("invite", "squatter")
    server.cotal("send", "dm", "squatter", "unread")
    server.cotal("revoke", "squatter")
    assert server.cotal("invite", "squatter").startswith("cotals://")
    assert "unread" in pat.cotal("inbox", "--creds", pat.mint("squatter"))


def test_a_guest_gets_only_general_unless_the_invitation_says_more(site):
    server, _, _, stranger = site
    there = {"COTAL_HOME": str(stranger.home.path / "plain")}
    stranger.cotal("status", COTAL_LINK=server.cotal("invite", "plain").strip(), **there)
    for channel in ("general", "board"):
        server.cotal("send", "msg", channel, f"said in {channel}")
    assert "said in general" in stranger.cotal("history", "general", **there)
    assert "said in board" not in stranger.run("history", "board", **there).stdout
    stranger.cotal("send", "msg", "general", "hello", **there)
    assert "board" in stranger.refused("send", "msg", "board", "hello", **there)


def test_revoking_a_machine_suspends_all_who_came_in_through_it(site):
    server, laptop, _, stranger = site
    homes = {name: {"COTAL_HOME": str(stranger.home.path / name)} for name in ("lost", "second", "third")}

    def redeem(name, link):
        stranger.cotal("status", COTAL_LINK=link.strip(), **homes[name])

    redeem("lost", server.cotal("invite", "lost", "--same-owner"))
    redeem("second", stranger.cotal("invite", "second", "--same-owner", **homes["lost"]))
    redeem("third", stranger.cotal("invite", "third", **homes["second"]))
    unused = stranger.cotal("invite", "fourth", **homes["second"]).strip()
    creds = stranger.cotal("mint", "thirds", **homes["third"]).strip()
    server.cotal("send", "dm", "third", "unread")

    assert "Suspended second, third, thirds," in server.cotal("revoke", "lost")
    for home in homes.values():
        assert "suspended" in stranger.refused("roster", **home)
    assert "revoked" in stranger.refused("join", "--link", unused)
    states = {row["name"]: row["state"] for row in laptop.json("machines")}
    assert (states["laptop"], states["second"]) == ("joined", "suspended")

    assert server.cotal("readmit", "third") == "Readmitted third, thirds.\n"
    assert "unread" in stranger.cotal("inbox", **homes["third"])
    stranger.cotal("roster", "--creds", creds, **homes["third"])
    assert "Suspended" not in server.cotal("revoke", "second")
    assert "only the operator" in stranger.refused("readmit", "lost", **homes["third"])


async def test_a_guest_holds_only_so_many_names(site):
    server, _, _, stranger = site
    home = stranger.home.path / "hoarder"
    stranger.cotal("status", COTAL_LINK=server.cotal("invite", "hoarder").strip(), COTAL_HOME=str(home))
    pin = json.loads((server.state / "mesh.json").read_text())["pin"]
    with stranger.inside():
        async with connect(replace(server.login(home / "meshes/demo/store/machine.creds"), pin=pin)) as guest:

            def enrol(number):
                return guest.enrol(Applicant(name=f"hoard{number}", rights=Rights("manager"), replace=True))

            outcomes = []
            for first in range(0, limits.NAMES_PER_GUEST + 30, 30):
                outcomes += await asyncio.gather(*map(enrol, range(first, first + 30)), return_exceptions=True)
            refusals = [str(outcome) for outcome in outcomes if isinstance(outcome, Exception)]
            assert len(outcomes) - len(refusals) == limits.NAMES_PER_GUEST
            assert all("may hold 200 names" in refusal for refusal in refusals)
            await enrol(0)  # one that it has
            await guest.call(REVOKE, Revoke(name="hoard0"))
            await enrol(1_000)
    server.cotal("revoke", "hoarder")


async def test_only_the_operators_own_machine_speaks_with_the_users_authority(site):
    server, laptop, pat, _ = site
    with server.inside():
        async with server.mcp("reader") as reader:
            for machine, own in ((pat, False), (laptop, True)):
                machine.cotal("send", "dm", "reader", "do this")
                assert ('authority="user"' in await reader.call("cotal_inbox")) is own


async def test_a_connector_redeems_an_invitation_by_itself(site):
    server, _, _, stranger = site
    link, home = server.cotal("invite", "box").strip(), str(stranger.home.path / "container")
    with stranger.inside():
        async with stranger.mcp("boxed", COTAL_LINK=link, COTAL_HOME=home) as boxed:
            await boxed.call("cotal_dm", to="operator", text="from the box")
    assert "from the box" in server.cotal("inbox")


async def test_managers_on_three_machines_serve_their_own_owner_until_it_is_revoked(site):
    server, laptop, pat, _ = site
    assert "cotal supervise" in pat.refused("start", "default")
    supervise(laptop)
    supervise(pat)
    for machine, name in ((server, "ann"), (laptop, "bob"), (pat, "cat")):
        machine.cotal("start", "default", "--name", name, "--wait", "120")
    rows = {row["name"]: row for row in pat.json("ps")}
    assert len({row["manager"] for row in rows.values()}) == 3
    assert rows["bob"]["cwd"] == str(laptop.home.project)
    assert "bob has joined" in server.cotal("attach", "bob", "--print")
    assert "cat has joined" in pat.cotal("attach", "cat", "--print")
    for machine, other in ((pat, "ann"), (server, "cat")):
        assert "another owner" in machine.refused("stop", other)
        assert "another owner" in machine.refused("attach", other, "--print")
        assert "another owner" in machine.refused("start", "default", "--on", rows[other]["manager"])

    def spawned_by(machine, parent, **arguments):
        request = {"name": machine.persona("child"), **arguments}
        laptop.home.write(f".cotal/agents/{request['name']}.md", f"---\nname: far{request['name']}\n---\n")
        return machine.cotal("ask", parent, f"cotal_spawn {json.dumps(request)}")

    assert rows["bob"]["manager"] in spawned_by(server, "ann", instance=rows["bob"]["manager"])
    assert "Stopped bob" in server.cotal("stop", "bob")
    pat.home.write(".cotal/agents/kitten.md", "---\nname: kitten\n---\n")
    assert rows["cat"]["manager"] in pat.cotal("ask", "cat", 'cotal_spawn {"name": "kitten"}')

    def pats_connections():
        with server.inside():
            listing = subprocess.check_output(["ss", "-Htn", "state", "established", "dst", pat.address], text=True)
        return {line.split()[-1] for line in listing.splitlines()}

    before = pats_connections()
    assert len(before) >= 3
    server.cotal("revoke", "ann")
    assert "cat" in server.cotal("revoke", "pat")
    assert "revoked" in pat.refused("roster")
    await eventually(lambda: "revoked" in (pat.home.project / "supervise.log").read_text())
    assert not {"ann", "cat", "kitten"} & {row["name"] for row in server.json("roster")}
    await eventually(lambda: not before & pats_connections())  # its agents keep knocking, from other ports
