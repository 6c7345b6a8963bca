import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.rig import standin
from tests.rig.home import Home
from tests.rig.network import machines
from tests.rig.space import Space

pytestmark = pytest.mark.slow


def test_a_backup_of_a_running_mesh_comes_back_with_its_mail_history_and_machines():
    with machines(2) as (server, laptop):
        server.serve("--space", "demo")
        server.invited(laptop, "laptop", "--same-owner")
        big = os.urandom(400_000).hex()  # several chunks, however it is compressed
        server.cotal("send", "dm", "laptop", "read before")
        laptop.cotal("inbox")
        server.cotal("send", "dm", "laptop", "-", stdin=big)
        server.cotal("send", "msg", "general", "a post to remember")
        file = server.home.project / "demo.zip"
        assert "3 messages" in server.cotal("backup", file)
        assert file.stat().st_mode & 0o077 == 0
        assert "exists" in server.refused("backup", file)
        assert "Cannot write /proc/demo.zip" in server.refused("backup", "/proc/demo.zip")
        assert "already" in server.refused("restore", file)
        server.cotal("down")
        assert "is not running" in server.refused("backup", "later.zip")
        server.state.rename(server.home.path / "lost")

        whole, bad = file.read_bytes(), file.with_name("bad.zip")
        middle = len(whole) // 2
        method = whole.rindex(b"PK\1\2") + 10  # one bit there says "deflated"

        def flipped(at, bit):
            return whole[:at] + bytes([whole[at] ^ bit]) + whole[at + 1 :]

        assert "There is no file" in server.refused("restore", bad)
        for damaged in (b"", whole[:middle], flipped(middle, 1), flipped(method, 8)):
            bad.write_bytes(damaged)
            assert "damaged" in server.refused("restore", bad)
        with zipfile.ZipFile(bad, "w") as archive:
            archive.writestr("contents.json", json.dumps({"format": 2}))
        assert "format 2" in server.refused("restore", bad)
        assert not server.state.exists()

        assert "Suspended laptop," in server.cotal("restore", file)
        server.cotal("readmit", "laptop")
        assert [message["text"] for message in laptop.json("inbox")] == [big]
        assert "a post to remember" in laptop.cotal("search", "remember")
        laptop.cotal("send", "dm", "operator", "still here")
        assert "still here" in server.cotal("inbox")
        assert json.loads((server.state / "store/broker.conf").read_text())["jetstream"]["sync_interval"] == "always"


@pytest.mark.timeout(600)  # it runs twenty commands, each of which takes seconds under Wine
async def test_a_restore_brings_back_the_agents_and_no_credential_that_was_revoked_since(monkeypatch):
    with standin.standin_space() as first, Home() as home:
        first.home.enter(monkeypatch)
        for name in ("ann", "bob"):
            first.cotal("start", "default", "--name", name)
        pid = json.loads(await standin.ask("ann", "launch"))["pid"]
        leaked, kept = first.mint("leaked"), first.mint("kept")
        first.cotal("send", "dm", "kept", "unread")
        first.cotal("invite", "pat", "--address", "127.0.0.1")
        first.cotal("backup", file := home.root / "backup.zip")
        first.cotal("revoke", "leaked")

        standin.configure(home)
        told = Space(home).cotal("restore", file)
        with Space(home) as second:
            assert "2 agents can be resumed (ann, bob)" in told and "Suspended kept, leaked," in told
            assert second.json("machines") == []
            second.cotal("down")
            second.up()
            for creds in (leaked, kept):
                assert "suspended" in second.refused("roster", "--creds", creds)
            assert "is not suspended" in second.refused("readmit", "kept", "ann")
            second.cotal("readmit", "kept")
            assert "unread" in second.cotal("inbox", "--creds", kept)
            assert "suspended" in second.refused("roster", "--creds", leaked)
            second.cotal("revoke", "leaked")
            assert second.cotal("readmit") == ""

            home.enter(monkeypatch)
            second.cotal("resume", "--all")
            launch = json.loads(await standin.ask("ann", "launch"))
            assert (launch["spec"]["resume"]["session"], launch["cwd"]) == (f"session-{pid}", str(home.project))
        assert first.cotal("ask", "ann", "Untouched?").strip() == "ann heard: Untouched?"


def test_a_restore_that_was_killed_leaves_no_mesh_that_would_start_with_part_of_its_mail():
    with Home() as home, Space(home) as space:
        space.cotal("send", "dm", "operator", "kept")
        space.cotal("backup", file := home.root / "backup.zip")
        space.cotal("down")
        shutil.rmtree(space.state)
        dying = "import os; from cotal.mesh import snapshots; snapshots.restore = lambda *_: os._exit(9)\n"
        command = [sys.executable, "-c", dying + "from cotal.cli import main; main()", "restore", file]
        assert subprocess.run(command, env=home.env, cwd=home.project, check=False).returncode == 9

        assert "has not finished" in space.refused("up")
        space.cotal("down")
        shutil.rmtree(space.state)
        space.cotal("restore", file)
        assert "kept" in space.cotal("inbox")
