"""The README's day, on Claude Code and Codex: plan, build, approve, review, land, stop, go on and clean up."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.rig import claude, codex
from tests.rig.browser import chromium, serving
from tests.rig.git import Repository
from tests.rig.script import call, say
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.terminal import ENTER, RIGHT

pytestmark = [pytest.mark.hosts, pytest.mark.long, pytest.mark.timeout(600)]

REQUEST, API, PAGE = "Build the export", "Write the API", "Write the page"


def commit(file):
    return f"echo built > src/{file} && git add src && git commit -m 'Add {file}'"


def write_scripts(model):
    lead, api, ui = map(model.script, (REQUEST, API, PAGE))
    lead.on(
        REQUEST,
        call("cotal_spawn", name="default", worktree=True, **{"as": "api"})
        + call("cotal_spawn", name="default", worktree=True, agent="codex", **{"as": "ui"}),
        call("cotal_task", verb="add", plan=[{"text": API, "to": "api"}, {"text": PAGE, "to": "ui"}]),
        say("api and ui are on it."),
    )
    api.on(API, call("Bash", command=commit("api.txt")), call("cotal_task", verb="done", text="API BUILT"))
    escalated = {"sandbox_permissions": "require_escalated", "justification": "To commit"}
    ui.on(
        PAGE, call("exec_command", cmd=commit("ui.txt"), **escalated), call("cotal_task", verb="done", text="UI BUILT")
    )
    lead.on(
        "BUILT",
        call("ToolSearch", query="+cotal_worktree", max_results=1),
        call("mcp__cotal__cotal_worktree", verb="diff", names=["api", "ui"]),
        call("mcp__cotal__cotal_worktree", verb="land", names=["api", "ui"]),
        say("I have asked to land both."),
    )
    lead.on("ui landed", call("cotal_dm", to="operator", text="The export is on main."))
    return lead


async def test_a_feature_goes_from_a_request_to_main_with_a_night_in_between():
    with team_on(*claude.VARIANTS, *codex.VARIANTS) as team:
        space, git, lead = team.space, Repository(team.space.home), write_scripts(team.model)

        async def cotal(*arguments):
            return await asyncio.to_thread(space.cotal, *arguments)

        await cotal("start", "default", "--name", "lead", "--agent", "claude", "--prompt", REQUEST, "--wait", "120")
        console = space.home.terminal("cotal", "console")
        async with serving(space.home, "web") as web, chromium() as browser:
            page = await browser.new_page()
            await page.goto(web.link)

            async def allow(what):
                row = page.get_by_role("region", name="Needs you").get_by_role("listitem").filter(has_text=what)
                await row.get_by_role("button", name="Allow").click()
                await expect(row).to_have_count(0)

            await lead.saw("review and land its commits with cotal_worktree")
            await allow("ui.txt")
            await console.shows(lambda screen: "api.txt" in screen and "ui.txt" not in screen)
            await console.press("n", ENTER)
            await console.shows("Allow")
            await console.press(RIGHT, RIGHT, ENTER)

            await lead.saw("+++ b/src/ui.txt")
            await allow("Land cotal/api")
            await eventually(lambda: "src/api.txt" in git("ls-files"))

            await cotal("down")
            assert "3 agents can be resumed" in await cotal("up")
            assert (await cotal("resume", "--all")).count("with its conversation") == 3
            await allow("Land cotal/ui")
            await console.shows("The export is on main.")

        assert (space.home.project / "src/ui.txt").exists()
        assert [task["state"] for task in space.json("tasks", "--all")] == ["done"] * 4  # the landing is one
        spent = await cotal("usage", "--by", "task")
        assert all(title in spent for title in (REQUEST, API, PAGE))
        await cotal("stop", "--all", "--clean")
        assert not git.has("api") and not git.has("ui")
