import os
import shlex
import signal
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from cotal.broker import certificates
from cotal.wire import limits
from tests.rig import claude
from tests.rig.model import Model
from tests.rig.network import machines
from tests.rig.script import call, say
from tests.rig.space import COTAL, eventually

pytestmark = pytest.mark.slow


@pytest.mark.hosts
async def test_real_hosts_on_two_machines_exchange_dms_over_tls_after_one_invitation():
    with machines(2, "claude") as (here, there):
        with here.inside():
            near = Model()
        with there.inside():
            far = Model()
        with near, far:
            for machine, model in ((here, near), (there, far)):
                claude.configure(machine.home, model)
                machine.home.env["COTAL_DEFAULT_AGENT"] = "claude"
            here.serve()
            assert here.url.startswith(f"tls://{here.address}:")
            near.default.on("What is 6 times 7?", call("cotal_dm", to="alice", text="It is 42."))
            far.default.on("ask bob", call("cotal_dm", to="bob", text="What is 6 times 7?"))
            far.default.on("It is 42.", say("Bob says forty-two."))
            link = here.cotal("invite", "pat").strip()
            here.cotal("start", "default", "--name", "bob", "--wait", "120")
            with there.inside():
                alice = there.home.terminal("cotal", "spawn", "alice", "--prompt", "ask bob", COTAL_LINK=link)
            await alice.shows("Bob says forty-two.")
            assert 'from="alice"' in (await near.default.saw("What is 6 times 7?")).new


def test_the_operators_own_certificate_is_checked_first_and_then_served():
    with machines(2) as (server, other):
        good = server.home.write("good.pem", certificates.generate([server.address]))
        wrong = server.home.write("wrong.pem", certificates.generate(["example.test"]))

        def refused(certificate, key):
            options = ("--host", server.address, "--tls-cert", certificate, "--tls-key", key)
            return server.refused("up", *options, SSL_CERT_FILE=str(certificate))

        assert "not an address of this machine" in server.refused("up", "--host", other.address)
        assert "means 127.0.0.1, which no other machine" in server.refused("up", "--host", "127.1")
        assert "not a certificate and its key" in refused(good, wrong)
        assert f"not good for {server.address}" in refused(wrong, wrong)
        assert not list(server.home.path.glob(".cotal/meshes/*"))

        server.home.env["SSL_CERT_FILE"] = str(good)
        server.serve("--tls-cert", good, "--tls-key", good)
        server.cotal("down")
        server.serve()  # the same --host again keeps the certificate, which invited machines rely on
        link = server.cotal("invite").strip()
        assert link.startswith("cotals://") and "pin=" not in link
        assert "wrong certificate" in other.refused("roster", COTAL_LINK=link)
        other.cotal("send", "dm", "operator", "hello", COTAL_LINK=link, SSL_CERT_FILE=str(good))
        assert "hello" in server.cotal("inbox")


async def test_running_connectors_follow_their_mesh_to_another_port_and_address():
    with machines(1) as (server,), server.inside():
        server.up()
        launched = {"COTAL_CREDS": str(server.mint("launched")), "COTAL_SERVERS": server.url}
        async with server.mcp("ann") as ann, server.mcp(**launched) as other:
            for move in (("--port", "5222"), ("--host", server.address)):
                server.cotal("down")
                server.cotal("up", *move)
                await eventually(lambda: [row["status"] for row in server.json("roster")] == ["idle", "idle"])
                await ann.call("cotal_dm", to="launched", text=f"moved by {move[0]}")
                await eventually(lambda move=move: inbox_has(other, f"moved by {move[0]}"))


async def inbox_has(connector, text):
    return text in await connector.call("cotal_inbox")


def test_an_open_mesh_beyond_loopback_needs_its_token():
    with machines(2) as (server, other):
        server.cotal("up", "--open")
        assert "only on loopback" in server.refused("invite")
        assert "only on loopback" in server.refused("invite", "--address", server.address)
        assert "cotal down" in server.refused("up", "--open", "--host", "0.0.0.0")
        server.cotal("down")
        server.cotal("up", "--open", "--host", "0.0.0.0")
        link = server.cotal("invite", "--address", server.address).strip()
        assert "cannot expire or limit" in server.refused("invite", "--allow-publish", "general")
        assert "limits nothing" in server.refused("mint", "watcher", "--profile", "observer", "--link")
        for wrong in ("cotals://", "cotals://guess@"):
            assert "token is wrong or missing" in other.refused("join", "--link", wrong + link.partition("@")[2])
        other.cotal("join", "--link", link, stdin="/dm operator hello\n")
        assert "hello" in server.cotal("inbox")

        server.cotal("down")
        server.cotal("up")  # with auth, and still everywhere
        for command in (["invite"], ["mint", "far", "--link"]):
            assert f"@{socket.gethostname().lower()}:" in server.cotal(*command)


@pytest.mark.long
async def test_the_documented_unit_keeps_a_mesh_up_and_its_logs_small(tmp_path):
    """systemd itself only reads the unit here. The test runs its command, and sends the signal that systemd would."""
    page = (Path(__file__).parents[2] / "docs/machines.md").read_text()
    unit = page.partition("```ini\n")[2].partition("```")[0].replace("%h/.local/bin/cotal", COTAL)
    (tmp_path / "cotal.service").write_text(unit)
    verdict = subprocess.run(["systemd-analyze", "verify", tmp_path / "cotal.service"], capture_output=True, text=True)
    assert (verdict.returncode, "cotal.service" in verdict.stderr) == (0, False), verdict.stderr
    with machines(2) as (server, laptop):
        command = unit.partition("ExecStart=")[2].splitlines()[0].replace("box.example.net", server.address)
        service = server.start(*shlex.split(command), stdout=subprocess.PIPE)
        assert "is up" in service.stdout.readline()
        server.up()
        server.invited(laptop, "laptop", "--same-owner")

        def rotated(process):
            return any(old.stat().st_size >= limits.LOG_BYTES for old in server.state.glob(f"{process}.log.*"))

        for process in ("broker", "daemon"):
            os.truncate(server.state / f"{process}.log", limits.LOG_BYTES)
        os.kill(server.pids["broker"], signal.SIGUSR1)  # it counts its own bytes, until this has it look at the file
        server.cotal("run", "start", server.home.write("say.cotal.js", 'log("a line for the log")'))
        await eventually(lambda: rotated("broker") and rotated("daemon"))
        assert server.json("status")["pids"] == server.pids  # with no restart

        for victims in (["broker"], ["daemon"], ["broker", "daemon"]):
            service.send_signal(signal.SIGSTOP)  # so that it finds both gone at once
            for process in victims:
                server.kill(process)
            service.send_signal(signal.SIGCONT)
            await eventually(lambda: server.run("doctor").stdout.count("ok    round trip"))
            server.pids = server.json("status")["pids"]
        server.cotal("send", "dm", "laptop", "while you were away")
        assert "while you were away" in laptop.cotal("inbox")
        children = psutil.Process(service.pid).children()
        service.send_signal(signal.SIGTERM)
        assert service.wait(60) == 0
        await eventually(lambda: not any(c.is_running() and c.status() != psutil.STATUS_ZOMBIE for c in children))
