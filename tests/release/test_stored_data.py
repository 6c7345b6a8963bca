"""What the last release stored opens whole, from its store and from its backup.

tests/manager/test_upgrade.py does the same for its running agents.
"""

import contextlib
import shutil

import pytest

from cotal.mesh import streams
from cotal.mesh.link import Link
from tests.rig.cluster import Cluster
from tests.rig.home import Home
from tests.rig.space import Space, eventually
from tests.rig.wheels import Installation

pytestmark = pytest.mark.slow

PROGRAM = 'log("answered", (await checkpoint("go", "Go on?")).value)'


async def write_to_archive(login):
    """Uses a sender's way into the archive, which the release lacked."""
    async with Link(login) as link:
        await streams.store(link, link.subjects.archived(link.subjects.dm(link.id, link.id)), b"{}")


def stay_up(old, new):
    new.cotal("restart", "--all")


def lose_the_daemon(old, new):
    old.kill("daemon")
    new.cotal("up")


def stop_first(old, new):
    old.cotal("down")
    new.cotal("up")


def restore(old, new):
    old.cotal("backup", file := old.home.root / "backup.zip")
    old.cotal("down")
    shutil.rmtree(old.state)
    new.cotal("restore", file)
    new.cotal("readmit", "--all")


@pytest.mark.parametrize(
    "upgrade",
    [*(pytest.param(way, marks=pytest.mark.long) for way in (stay_up, lose_the_daemon, stop_first)), restore],
)
async def test_mail_history_credentials_and_a_run_come_through(upgrade):
    with Home() as home:
        installation = Installation(home.root / "installation")
        installation.install_release("0.1.0")
        with Space(home, program=installation.cotal) as old:
            kept = old.mint("kept", "--role", "reviewer", "--subscribe", "news", "--out", home.root / "kept.creds")
            revoked = old.mint("revoked", "--out", home.root / "revoked.creds")
            old.cotal("revoke", "revoked")
            guest = {"COTAL_HOME": str(home.path / "guest")}
            old.cotal("status", COTAL_LINK=old.cotal("invite", "pat", "--address", "127.0.0.1").strip(), **guest)
            old.cotal("channels", "set", "news", "--desc", "What is new")
            old.cotal("send", "dm", "kept", "read before")
            old.cotal("inbox", "--creds", kept)
            for *where, text in (("dm", "kept", "a DM"), ("msg", "news", "a post"), ("ask", "reviewer", "a request")):
                old.cotal("send", *where, text)
            run = old.json("run", "start", home.write("wait.cotal.js", PROGRAM))["runId"]
            await eventually(lambda: "Go on?" in old.cotal("run", "show", run))
            history = old.json("history", "news")

            upgrade(old, new := Space(home))
            assert "0.1.0" not in new.cotal("status")
            assert new.json("history", "news") == history
            assert "What is new" in new.cotal("channels") and "a post" in new.cotal("search", "post")
            assert {row["gist"]: row["state"] for row in new.json("receipts")}["read before"] == "shown"
            assert sorted(one["text"] for one in new.json("inbox", "--creds", kept)) == ["a DM", "a post", "a request"]
            new.up()  # which learns its address
            await write_to_archive(new.login(kept))
            assert "revoked" in new.refused("roster", "--creds", revoked)
            new.cotal("send", "msg", "news", "from the guest", **guest)
            new.cotal("run", "answer", run, "go", "--value", "7")
            assert "answered 7" in new.cotal("run", "show", run, "--follow")
            new.cotal("down")


@pytest.mark.long
async def test_a_cluster_is_upgraded_while_its_brokers_run_on():
    with contextlib.ExitStack() as stack:
        homes = [stack.enter_context(Home()) for _ in range(3)]
        installation = Installation(homes[0].root / "installation")
        installation.install_release("0.1.0")
        for home in homes:
            stack.callback(Space(home).run, "down")
        old = [Space(home, program=installation.cotal) for home in homes]
        cluster = Cluster(old, [f"127.0.0.1:{24501 + number}" for number in range(3)])
        old[0].cotal("send", "dm", "operator", "before")

        for node in (new := [Space(home) for home in homes]):
            node.up()
        assert [node.pids["broker"] for node in new] == [node.pids["broker"] for node in old]
        await eventually(lambda: new[0].run("tasks").returncode == 0)
        new[1].cotal("send", "dm", "operator", "after")
        assert [message["text"] for message in new[2].json("inbox")] == ["before", "after"]
        await write_to_archive(cluster.operator)
