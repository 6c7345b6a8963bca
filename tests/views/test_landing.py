"""Landing a worktree from its diff, in both views, and what follows a day's work."""

import pytest
from playwright.async_api import expect

from cotal.views.controller import Controller
from cotal.views.watcher import watch
from tests.features.landing.project import Project
from tests.rig.standin import standin_space
from tests.views.browsing import button, dashboard, visit
from tests.views.test_console import at_console

pytestmark = pytest.mark.slow


@pytest.fixture
def project(monkeypatch):
    with standin_space() as space:
        space.home.enter(monkeypatch)
        yield Project(space)


async def test_the_dashboard_lands_only_the_commit_whose_diff_it_showed_and_only_past_the_check(project):
    project.configure(land={"check": "test -e wanted.txt"})
    name = project.tree("worker", {"first.txt": "x"})
    async with dashboard(project.space) as page:
        dialog = page.get_by_role("dialog")
        await visit(page, "Changes")
        await page.get_by_role("link", name=name).click()
        await button(page, "Land").click()
        await button(dialog, "Land").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("failed the check")
        project.commit(project.git.tree(name), {"wanted.txt": "x"})
        await button(dialog, "Land").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("has committed since you read its diff")
        assert not project.files_on()

        await button(dialog, "Close").click()
        await button(page, "Refresh").click()
        await expect(page.get_by_role("region", name="wanted.txt")).to_be_visible()
        before = project.git("rev-parse", "main")
        await button(page, "Land").click()
        await dialog.get_by_label("As one commit").check()
        await button(dialog, "Land").dblclick()
        await expect(page.get_by_role("status")).to_contain_text(f"{name} landed on main")
        await expect(page.get_by_text("No changes yet")).to_be_visible()
        await button(page, "Remove").click()
        await button(dialog, "Remove").click()
        await expect(page.get_by_text("No worktrees yet")).to_be_visible()
    assert project.files_on() == {"first.txt", "wanted.txt"} and project.git("rev-parse", "main^") == before
    assert [landing["state"] for landing in project.space.json("land")] == ["red", "landed"]


async def test_the_console_lands_a_diff(project):
    name = project.tree("worker", {"first.txt": "x"})
    async with watch(project.space.login()) as watcher, at_console(Controller(watcher)) as person:
        await person.press("7")
        await person.sees("1 commit ahead")
        await person.press("enter")
        await person.sees("first.txt", "l Land")
        await person.press("colon", *"Land")
        await person.sees("Land the commits of this diff")
        await person.press("escape")
        await person.sees("l Land")
        await person.press("l")
        await person.sees(f"Land {name}?")
        await person.press("right", "enter")
        await person.sees(f"{name} landed on main", "No changes yet")
        await person.press("escape")
        await person.sees("x Remove")
        await person.press("x")
        await person.sees(f"Remove {name}?")
        await person.press("right", "enter")
        await person.sees("No worktrees yet")
    assert project.files_on() == {"first.txt"}


async def test_resume_all_brings_back_every_stopped_agent(project):
    space = project.space
    names = [project.agent(stem) for stem in ("one", "two")]
    space.cotal("down")
    space.up()
    async with dashboard(space) as page:
        await expect(page.locator(".team .state")).to_contain_text(["stopped", "stopped"])
        await button(page, "Resume all").click()
        for name in names:
            await expect(page.get_by_role("status")).to_contain_text(f"Resumed {name}")
        await expect(button(page, "Resume all")).to_have_count(0)
