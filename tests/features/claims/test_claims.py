import subprocess

from tests.rig.puppet import impatient_space, puppet
from tests.rig.space import eventually


async def test_a_second_writer_is_stopped_once_and_a_claim_lapses_with_its_holder(impatient):
    file, other = impatient.unique("a") + ".py", impatient.unique("b") + ".py"
    (impatient.home.project / f"link-{file}").symlink_to(file)
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        assert await ann.session.before_write([file]) is None
        assert await ann.session.before_write([file]) is None
        warning = await bob.session.before_write([f"sub/../link-{file}"], str(impatient.home.project))
        assert f"{ann.name} has held {impatient.home.project.resolve() / file}" in warning and "cotal_dm" in warning
        assert await bob.session.before_write([file]) is None
        assert bob.name in await ann.session.before_write([file])
        assert {row["holder"] for row in impatient.json("claims") if row["path"].endswith(file)} == {ann.name, bob.name}

        async with impatient.mcp(impatient.unique("cy")) as cy:
            assert await cy.call("cotal_claim", paths=[other]) == "Claimed 1 path for 30m."
            assert cy.name in await ann.refused("cotal_claim", paths=[other])
            await cy.kill()

            async def lapsed():
                return cy.name not in await ann.call("cotal_claim")

            await eventually(lapsed)
        assert await bob.session.before_write([other]) is None


async def test_claims_cover_folders_end_with_time_or_release_and_keep_worktrees_apart(impatient):
    repo = impatient.home.project / impatient.unique("repo")
    git = ["git", "-C", str(repo), "-c", "user.name=test", "-c", "user.email=test@example.com"]
    repo.mkdir()
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"], ["worktree", "add", "trees/one"]):
        subprocess.run([*git, *command], check=True, capture_output=True, env=impatient.home.env)
    async with puppet(impatient, "ann") as ann, puppet(impatient, "bob") as bob:
        await ann.call("cotal_claim", paths=[str(repo)])
        assert await bob.session.before_write(["trees/one/src/a.py", f"../{repo.name}-beside/a.py"], str(repo)) is None
        assert ann.name in await bob.refused("cotal_claim", paths=[f"{repo}/src"])
        assert await ann.call("cotal_claim", paths=[str(repo)], release=True) == "Released 1 claim."
        assert await bob.session.before_write(["src/a.py"], str(repo)) is None

        await bob.call("cotal_claim", paths=[f"{repo}/docs"])
        assert bob.name in await ann.session.before_write(["docs/new/page.md"], str(repo))
        await bob.call("cotal_claim", paths=[f"{repo}/brief"], duration="1ms")

        async def lapsed():
            return "brief" not in await ann.call("cotal_claim", paths=[f"{repo}/other"]) + str(impatient.json("claims"))

        await eventually(lapsed)
        assert await ann.session.before_write(["brief"], str(repo)) is None

        for arguments, words in [
            ({"paths": ["../elsewhere"]}, "outside the project"),
            ({"paths": ["a\0b"]}, "is not a path"),
            ({"paths": ["src/*.py"]}, "is a pattern"),
            ({"paths": ["a"], "duration": "an hour"}, "is not a duration"),
            ({"paths": ["a"], "duration": "9d"}, "at most 1d"),
            ({"paths": [f"f{n}" for n in range(101)]}, "at most 100 paths"),
        ]:
            assert words in await ann.refused("cotal_claim", **arguments)


async def test_edits_go_through_when_the_registry_is_down(monkeypatch):
    with impatient_space() as space:
        space.home.enter(monkeypatch)
        async with puppet(space, "ann") as ann, puppet(space, "bob") as bob:
            await ann.call("cotal_claim", paths=["a.py"])
            space.kill("daemon")
            assert await bob.session.before_write(["a.py"]) is None
            assert "daemon is not running" in await bob.refused("cotal_claim", paths=["b.py"])
