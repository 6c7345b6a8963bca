import asyncio
import contextlib
import re
import subprocess
import sys

import pytest
from msgspec.structs import replace

from cotal.features.signin import contract
from cotal.mesh.client import connect
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.keys import Credential, NKey
from cotal.wire.links import parse_link
from cotal.wire.registry import Redeem
from tests.rig.network import machines
from tests.rig.provider import Provider
from tests.rig.space import COTAL, eventually

pytestmark = pytest.mark.slow

SIGN_IN = ("--user-auth", "--idp", Provider.issuer, "--client-id", "cotal")


class Site:
    def __init__(self, server, provider):
        self.server, self.provider = server, provider
        self.link = server.cotal("actor", "link").strip()

    def log_in(self, machine, who, *link, decline=False, **env):
        """Returns all that `cotal login` printed after its code."""
        script = 'exec "$0" login "$@" 2>&1'
        login = machine.start("sh", "-c", script, COTAL, *link, stdout=subprocess.PIPE, **env)
        shown = login.stdout.readline()
        self.provider.confirm((re.search(r"open (\S+) and", shown) or pytest.fail(shown))[1], who, decline=decline)
        return login.communicate(timeout=60)[0]

    def machines(self):
        return {row["name"].partition("-")[0]: row for row in self.server.json("machines")}


@contextlib.contextmanager
def signing_in(*options):
    with machines(3) as (server, *others), contextlib.closing(Provider(server)) as provider:
        server.serve("--space", "demo", *SIGN_IN, *options)
        yield Site(server, provider), *others


@pytest.fixture(scope="module")
def shared_site():
    with signing_in() as made:
        yield made


def start_agent(machine, name, **keys):
    supervisor = machine.start("sh", "-c", 'exec "$0" supervise 2>supervise.log', COTAL, stdout=subprocess.PIPE)
    assert "serves" in supervisor.stdout.readline()
    machine.cotal("start", name := machine.persona(name, **keys))
    return name


@pytest.mark.long
async def test_two_people_work_through_a_new_key_and_a_restart_until_the_provider_disables_one():
    with signing_in("--credential-life", "30s") as (site, ada, bob):
        server = site.server
        server.cotal("actor", "grant", "ada", "--email", "ada@example.test")
        server.cotal("actor", "grant", "team", "--group", "bobs")
        assert "Signed in to demo as ada-" in site.log_in(ada, "ada", site.link)
        adas = start_agent(ada, "adas")
        site.provider.do("rotate")
        assert "(subject bob)" in site.log_in(bob, "bob", site.link)
        bobs = start_agent(bob, "bobs")

        site.provider.do("stop")  # an outage throws nobody out
        server.cotal("down")
        server.cotal("up")
        assert f"{bobs} heard: hello" in ada.cotal("ask", bobs, "hello")
        site.provider.do("start")

        site.provider.do("disable bob")
        await eventually(lambda: site.machines()["bob"]["state"] == "expired")
        assert site.machines()["bob"]["agents"] == 0
        assert "refused this credential" in bob.refused("roster")
        assert f"{adas} heard: hello" in server.cotal("ask", adas, "hello")

        site.provider.do("stop")  # until the credential's life is over
        await eventually(lambda: site.machines()["ada"]["state"] == "expired")
        assert "eyJ" not in (server.state / "daemon.log").read_text()


def test_nobody_gets_in_without_a_grant_or_by_a_declined_code(shared_site):
    site, machine, _ = shared_site
    site.server.cotal("actor", "grant", "claimed", "--email", "unverified@example.test")
    assert "no grant covers you" in site.log_in(machine, "unverified", site.link)
    assert "was declined" in site.log_in(machine, "eve", site.link, decline=True)
    assert "run `cotal login`" in machine.refused("join", "--link", site.link)
    assert not list(machine.home.path.glob(".cotal/meshes/*"))
    assert "cotal actor grant" in site.server.refused("invite", "friend")


def test_a_person_is_one_owner_whose_agents_follow_the_grant_at_once(shared_site):
    site, desk, laptop = shared_site
    grant = ("actor", "grant", "cy", "--sub", "cy", "--roles", "tester,builder")
    site.server.cotal(*grant, "--allow-subscribe", ">")
    for machine in (desk, laptop):
        site.log_in(machine, "cy", site.link)
    (owner,) = {row["owner"] for row in site.server.json("machines")}
    assert "cy" not in owner and len(site.server.json("actor", "list")[-1]["machines"]) == 2

    channels = {"subscribe": ["general", "board"], "allowPublish": ["general", "board"]}
    lead = start_agent(desk, "lead", capabilities=["spawn", "role:tester"], **channels)
    spawn = f'cotal_spawn {{"name": "{desk.persona("worker")}", "role": "%s"}}'
    assert "role:builder" in site.server.cotal("ask", lead, spawn % "builder")
    assert "Started" in site.server.cotal("ask", lead, spawn % "tester")
    assert "role:admin" in desk.refused("start", desk.persona("boss", capabilities=["role:admin"]))

    narrowed = site.server.cotal(*grant[:-2], "--allow-subscribe", "general", "--allow-publish", "general")
    assert re.search(r"Cut off: worker\d+\.", narrowed)
    post = 'cotal_send {"channel": "%s", "text": "hello"}'
    assert "Sent to #general" in site.server.cotal("ask", lead, post % "general")
    assert "may not" in site.server.cotal("ask", lead, post % "board")

    before = site.server.json("machines")
    assert "Signed out" in laptop.cotal("logout") and "refused this credential" in laptop.refused("roster")
    site.log_in(laptop, "cy")
    assert {row["name"] for row in site.server.json("machines")} == {row["name"] for row in before}
    assert lead in site.server.cotal("actor", "revoke", "cy")
    assert "refused this credential" in desk.refused("roster") and not site.server.json("machines")


@pytest.mark.long
def test_signing_in_again_narrows_running_agents_or_ends_the_last_persons(shared_site):
    site, _, machine = shared_site
    site.server.cotal("actor", "grant", "fay", "--sub", "fay", "--allow-publish", "general")
    site.server.cotal("actor", "grant", "board", "--group", "fays", "--allow-publish", "board")
    site.log_in(machine, "fay", site.link)
    agent = start_agent(machine, "fays", allowPublish=["general", "board"])
    post = 'cotal_send {"channel": "board", "text": "hello"}'
    assert "Sent to #board" in site.server.cotal("ask", agent, post)
    site.provider.do("ungroup fay")
    site.log_in(machine, "fay")
    assert "may not" in site.server.cotal("ask", agent, post)

    site.server.cotal("actor", "grant", "gil", "--sub", "gil")
    assert "Signed in to demo as gil-" in site.log_in(machine, "gil")
    assert (site.machines()["fay"]["state"], site.machines()["fay"]["agents"]) == ("expired", 0)


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["break", "throttle"])
async def test_an_error_for_one_person_vouches_for_nobody_and_costs_the_others_nothing(trouble):
    with signing_in("--credential-life", "20s") as (site, ada, bob):
        for machine, who in ((ada, "ada"), (bob, "bob")):
            site.server.cotal("actor", "grant", who, "--sub", who)
            site.log_in(machine, who, site.link)
            agent = start_agent(machine, f"{who}s")
        site.provider.do(f"{trouble} ada")
        await eventually(lambda: site.machines()["ada"]["state"] == "expired")
        assert f"{agent} heard: hello" in site.server.cotal("ask", agent, "hello")


def test_turning_sign_in_on_ends_earlier_invitations():
    with machines(3) as (server, guest, late), contextlib.closing(Provider(server)) as provider:
        server.serve("--space", "demo")
        server.invited(guest, "ada")
        unused = server.cotal("invite", "late").strip()
        server.cotal("down")
        server.cotal("up", *SIGN_IN)
        assert "refused this credential" in guest.refused("roster")
        assert "People sign in" in late.refused("status", COTAL_LINK=unused)
        site = Site(server, provider)
        server.cotal("actor", "grant", "ada", "--sub", "ada")
        assert "Signed in" in site.log_in(guest, "ada", site.link)


async def test_a_sign_in_is_its_callers_alone_is_finished_once_and_is_one_of_a_bounded_number(shared_site):
    site, machine, _ = shared_site
    site.server.cotal("actor", "grant", "dee", "--sub", "dee")
    shared, key = parse_link(site.link).invitation, NKey("user")
    with machine.inside():
        async with connect(shared) as anyone:
            issued = await anyone.call(contract.PASS, Redeem(public_key=key.public))
            async with connect(replace(shared, credential=Credential(issued.jwt, key))) as caller:
                device = await caller.call(contract.BEGIN, contract.SignInRequest(machine="box"))
                site.provider.confirm(device.url, "dee")
                with pytest.raises(CotalError, match="No sign-in of this caller's"):
                    await anyone.call(contract.FINISH, Nothing())
                finishes = (caller.call(contract.FINISH, Nothing()) for _ in range(2))
                first, second = await asyncio.gather(*finishes, return_exceptions=True)
                assert first.enrolled.entry.key == key.public and "used already" in str(second)
            with pytest.raises(CotalError, match="under way already"):
                for _ in range(contract.PENDING_SIGN_INS + 1):
                    await anyone.call(contract.PASS, Redeem(public_key=NKey("user").public))


def test_a_team_file_asks_for_sign_in_under_trust_and_a_wrong_issuer_starts_nothing(shared_site):
    server = shared_site[0].server
    elsewhere = {"COTAL_HOME": str(server.home.path / "second")}
    wrong = Provider.issuer.replace("127.0.0.1", "localhost")
    broker = f"broker: {{auth: user, idp: '{wrong}', clientId: cotal}}"
    server.home.write("cotal.yaml", f"apiVersion: cotal/v1\nkind: Mesh\nspace: other\nchannels: {{}}\n{broker}\n")
    assert "cotal trust" in server.refused("up", "-f", "cotal.yaml", **elsewhere)
    server.cotal("trust", "--yes", **elsewhere)
    assert "calls itself" in server.refused("up", "-f", "cotal.yaml", **elsewhere)
    assert "does not exist" in server.refused("up", *SIGN_IN, "--client-secret-file", "lost", **elsewhere)
    assert not list(server.home.path.glob("second/meshes/*"))


def test_the_daemon_of_a_mesh_without_sign_in_imports_none_of_it():
    program = (
        "import sys, cotal.daemon.__main__, cotal.features; cotal.features.parts('service');"
        "print(*sorted(name for name in sys.modules if name == 'jwt' or '.signin.' in name))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "cotal.features.signin.service\n"


def test_no_grant_outlives_a_restore_or_the_machine_that_gave_it():
    with signing_in() as (site, ada, laptop):
        server = site.server
        server.invited(laptop, "laptop", "--same-owner")
        laptop.cotal("actor", "grant", "ada", "--sub", "ada")
        assert "Signed in" in site.log_in(ada, "ada", site.link)
        assert "Suspended ada-" in server.cotal("revoke", "laptop")
        assert "grant ada is suspended" in site.log_in(ada, "ada")
        server.cotal("actor", "grant", "ada", "--sub", "ada")
        assert "Signed in" in site.log_in(ada, "ada")

        server.cotal("backup", file := server.home.root / "backup.zip")
        server.cotal("actor", "revoke", "ada")
        server.cotal("down")
        server.state.rename(server.home.path / "lost")
        server.cotal("restore", file)
        assert "suspended" in ada.refused("roster") and "ada (suspended)" in server.cotal("actor", "list")
        assert "grant ada is suspended" in site.log_in(ada, "ada")
