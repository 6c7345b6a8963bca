"""The dashboard does what the person meant, once, to what they saw."""

import re

import pytest
from playwright.async_api import expect

from cotal.features.usage.contract import Spend
from tests.features.approvals.test_approvals import COLOURS, LONG, SIZES, ask
from tests.features.landing.project import Project
from tests.rig import standin
from tests.rig.browser import chromium, serving
from tests.rig.puppet import puppet
from tests.rig.space import TIMEOUT, eventually
from tests.views.browsing import button, dashboard, need_row, terminal, visit
from tests.views.scenes import answer_given, fan_out, open_questions, start_gate, start_run, talker

pytestmark = pytest.mark.slow


async def test_a_second_click_never_hits_the_row_that_slid_under_the_pointer(mesh):
    run = await start_run(mesh, fan_out("Deploy?", "eu", "us", "asia"))
    async with dashboard(mesh) as page:
        rows = need_row(page, "Deploy?")
        await expect(rows.locator(".badge")).to_have_text(["eu", "us", "asia"])
        await button(rows.first, "Approve").click()
        await expect(rows).to_have_count(2)
        for count in (2, 1):  # the second half of a double click, and a hasty click of its own
            await page.mouse.down(click_count=count)
            await page.mouse.up(click_count=count)
        await expect(page.get_by_role("region", name="Needs you")).to_be_focused()
        await page.keyboard.press("Enter")
        await button(rows.last, "Reject").dblclick()
        await expect(rows.locator(".badge")).to_have_text(["us"])
        assert ["/b:us/" in step for step in await open_questions(mesh, run)] == [True]
    mesh.cotal("run", "cancel", run)


async def test_enter_twice_sends_once_and_seven_tabs_all_act(mesh):
    async with talker(mesh, "ann") as ann, dashboard(mesh) as page:
        for _ in range(6):
            tab = await page.context.new_page()
            await tab.goto(page.url)
        await button(tab, "Message").click()
        await tab.get_by_label("To", exact=True).fill(ann.name)
        await tab.get_by_label("Text").fill("once")
        await tab.get_by_label("Text").evaluate("text => [1, 2].map(() => text.form.requestSubmit())")
        await expect(tab.get_by_role("status")).to_have_text(f"Sent to {ann.name}.")
        await expect(button(tab, "Message")).to_be_focused()
        mesh.cotal("send", "dm", ann.name, "the end")
        assert [(await ann.receive()).text for _ in range(2)] == ["once", "the end"]


async def test_the_run_page_follows_parallel_steps_and_shows_how_each_ended(mesh):
    async with dashboard(mesh) as page:
        run = await start_run(mesh, fan_out("Go on?", "eu", "us", timeout="50s"))
        await page.goto(f"{page.url}#/run/{run}")
        left = page.locator(".question .hint").first
        await expect(left).not_to_have_text(await left.inner_text())
        await button(page.locator(".question", has_text="eu"), "Approve").click()
        await expect(page.locator(".timeline li.ok")).to_contain_text(["eu"])
        await expect(page.locator(".timeline li.pending.checkpoint")).to_contain_text(["us"])
        mesh.cotal("run", "cancel", run)

        run = await start_run(mesh, fan_out("Quick?", "eu", timeout="1s"), "late.js")
        await page.goto(page.url.rpartition("/")[0] + f"/{run}")
        await expect(page.locator(".timeline li.checkpoint").get_by_role("img")).to_have_accessible_name("expired")
        error = page.locator(".timeline li.failed .error")
        assert len(await error.inner_text()) > 30 and await error.evaluate("p => p.scrollWidth <= p.clientWidth")
        assert re.search("✗ checkpoint:gate#0 expired", mesh.cotal("run", "show", run))

        await page.keyboard.press("1")
        await expect(need_row(page, "late.js")).to_contain_text("Run failed")
        await expect(need_row(page, "late.js")).to_contain_text('Nobody answered the checkpoint "gate" (eu) before')
        assert any(notice.startswith("Run failed: late.js") for notice in await page.evaluate("notices"))
        await button(need_row(page, "late.js"), "Retry").click()
        await expect(page.get_by_role("status")).to_contain_text("goes on")
        await page.wait_for_function("() => notices.filter(notice => notice.startsWith('Run failed: late')).length > 1")
        await button(need_row(page, "late.js"), "Dismiss").click()
        await expect(need_row(page, "late.js")).to_have_count(0)
    async with dashboard(mesh) as page:
        await expect(need_row(page, "late.js")).to_have_count(0)
        await page.keyboard.press("3")
        await expect(page.get_by_role("link", name="late.js")).to_be_visible()
        mesh.cotal("run", "delete", run)
        await expect(page.get_by_role("link", name="late.js")).to_have_count(0)


async def test_an_answer_is_a_form_from_its_schema_and_is_never_changed(mesh):
    async with dashboard(mesh) as page:
        run, dialog = (
            await start_gate(mesh, "How long?", '{ days: "number", more: "record" }'),
            page.get_by_role("dialog"),
        )
        await button(need_row(page, "How long?"), "Answer").click()
        for days, more, refusal in (("1,500", "{}", "days takes a number"), ("1500", "{days: 2}", "more takes a JSON")):
            await dialog.get_by_label("days").fill(days)
            await dialog.get_by_label("more").fill(more)
            await page.keyboard.press("Enter")
            await expect(dialog.get_by_role("alert")).to_contain_text(refusal)
        await dialog.get_by_label("more").fill('{"days": 2}')
        await page.keyboard.press("Enter")
        assert await answer_given(mesh, run) == '{"days":1500,"more":{"days":2}}'

        run = await start_gate(mesh, "Which version?", None)
        await button(need_row(page, "Which version?"), "Answer").click()
        await dialog.get_by_role("textbox").fill("1.10")
        await page.keyboard.press("Enter")
        assert await answer_given(mesh, run) == '"1.10"'


async def test_a_hosts_request_is_seen_whole_and_answered_for_that_request_alone(mesh):
    async with dashboard(mesh) as page, puppet(mesh, "ann") as ann:
        row, dialog = need_row(page, ann.name), page.get_by_role("dialog")
        answers = await ask(ann)
        await expect(row).to_contain_text("Bash: git push")
        await button(row, "Deny").click()
        await page.keyboard.type("Not to main\n")
        await expect(row).to_have_count(0)
        assert [(answer.allow, answer.reason) for answer in answers] == [(False, "Not to main")]

        first = await ask(ann, details=LONG)
        await button(row, "Review").click()
        await expect(dialog.get_by_label("The request")).to_have_text(LONG)
        ann.session.approvals.closed("call")  # it was answered at the terminal
        second = await ask(ann, details="git status")
        await expect(page.locator(".need", has_text="git status")).to_be_visible()
        await button(dialog, "Allow").click()
        await expect(dialog.get_by_role("alert")).to_contain_text("no longer waits")
        assert first == second == []
        await button(dialog, "Close").click()
        await button(row, "Allow").click()
        await expect(row).to_have_count(0)
        assert [answer.allow for answer in second] == [True]

        answers = await ask(ann, tool="a question", details="", questions=(COLOURS, SIZES))
        await button(row, "Answer").click()
        for choice in ("Blue", "S", "L"):
            await dialog.get_by_label(choice, exact=True).check()
        await button(dialog, "Answer").click()
        await expect(row).to_have_count(0)
        assert answers[0].answers == (("Blue",), ("S", "L"))


async def test_an_agent_stuck_at_its_launch_is_settled_in_its_terminal(mesh):
    persona, name = mesh.persona("asks", "prompt Trust this stand-in?\nkeys"), mesh.unique("named")
    async with dashboard(mesh) as page:
        await button(page, "Start an agent").click()
        await page.get_by_label("Persona").fill(persona)
        await page.get_by_label("Name", exact=True).fill(name)
        await page.get_by_label("Host").fill("nosuch")
        await button(page, "Start").click()
        await expect(page.get_by_role("dialog")).to_contain_text("nosuch")
        await page.get_by_label("Host").fill("")
        await button(page, "Start").click()
        await expect(need_row(page, name)).to_contain_text("whether to trust it")
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await button(need_row(page, name), "Terminal").click()
        await expect(terminal(page)).to_contain_text("Trust this stand-in?")
        await page.keyboard.press("Enter")
        await expect(terminal(page)).to_contain_text(f"{name} has joined")
        await page.keyboard.type("héllo 1\n")
        await expect(terminal(page)).to_contain_text("typed héllo 1 at")
        await expect(terminal(page)).not_to_contain_text("at 120x40")
        await standin.ask(name, "print \x1b[38;2;1;200;3mgreen")
        await expect(terminal(page).get_by_text("green")).to_have_css("color", "rgb(1, 200, 3)")
        await page.keyboard.press("Control+]")
        await page.keyboard.press("Escape")
        await expect(page.get_by_role("dialog")).to_have_count(0)
        await expect(need_row(page, name)).to_have_count(0)

        await standin.ask(name, "crash")
        await button(need_row(page, f"{name} exited"), "Mark as read").click()
        await expect(need_row(page, f"{name} exited")).to_have_count(0)
        await page.locator(".team").get_by_role("link", name=name).click()
        await button(page, "Resume").click()
        await expect(terminal(page)).to_contain_text("Trust this stand-in?")
    mesh.cotal("stop", name)


async def test_the_demos_blocked_agent_is_settled_in_the_page_and_its_work_lands_from_its_diff(mesh):
    async with serving(mesh.home, "demo", "--web") as demo, chromium() as browser:
        page = await browser.new_page()
        await page.goto(demo.link)
        await need_row(page, "python -m unittest").get_by_role("link", name="backend").click(timeout=TIMEOUT * 1000)
        await expect(terminal(page)).to_contain_text("Allow this?")
        await terminal(page).click(force=True)  # xterm.js lays its screen over the rows
        await page.keyboard.press("Enter")
        await expect(terminal(page)).to_contain_text("Ran 2 tests")

        await visit(page, "Overview")
        await need_row(page, "Land cotal/backend").get_by_role("link", name="Diff").click(timeout=TIMEOUT * 1000)
        await expect(page.get_by_role("region", name="export.py", exact=True)).to_contain_text("def escape")
        await expect(need_row(page, "Land cotal/")).to_have_count(1)
        await button(need_row(page, "Land cotal/backend"), "Allow").click()
        await expect(need_row(page, "Land cotal/")).to_have_count(0)


async def test_the_board_says_whose_move_each_task_is_and_usage_what_it_cost(mesh):
    async with dashboard(mesh) as page, puppet(mesh, "ann") as ann:
        await visit(page, "Tasks")
        await button(page, "Add a task").click()
        await page.get_by_label("For", exact=True).fill(ann.name)
        await page.get_by_label("Text").fill("Write the parser\n\nIn **full**.")
        await page.keyboard.press("Enter")
        card = page.get_by_role("button", name="Write the parser")
        await expect(card).to_contain_text(re.compile(rf"{ann.name}'s move for \d+s"))
        first = (await card.inner_text()).split()[0]
        second = mesh.cotal("tasks", "add", "Test the parser", "--to", ann.name, "--after", first).strip()
        await expect(page.get_by_role("region", name="Waiting")).to_contain_text(f"behind {first}")
        await page.get_by_role("button", name="Test the parser").click()
        await button(page, "Cancel the task").click()
        await expect(page.get_by_role("dialog", name=f"Cancel {second}?")).to_be_visible()
        await button(page, "Cancel the task").click()
        await expect(page.get_by_role("region", name="Closed")).to_contain_text("Test the parser")

        await ann.call("cotal_task", verb="done", id=first, text="It parses.")
        await page.get_by_role("region", name="Closed").get_by_role("button", name="Write the parser").click()
        await expect(page.get_by_role("dialog")).to_contain_text(re.compile("In full.*It parses", re.DOTALL))
        await page.keyboard.press("Escape")
        await visit(page, "Overview")
        await button(need_row(page, "It parses."), "Mark as read").click()
        await expect(need_row(page, "It parses.")).to_have_count(0)

        await visit(page, "Usage")
        ann.session.usage.spent(Spend(input=1_200, output=34, cost_usd=1.25))
        ann.session.usage.context(50_000, 200_000)
        await expect(page.get_by_role("row", name=ann.name)).to_contain_text("1,234$1.2525% of 200,000")


async def test_a_comment_on_a_diff_becomes_a_task_and_a_request_to_land_is_allowed(monkeypatch):
    with standin.standin_space() as space:
        space.home.enter(monkeypatch)
        project, lead = Project(space), space.persona("lead", capabilities=["spawn"])
        async with dashboard(space) as page:
            await button(page, "Start an agent").click()
            await page.get_by_label("Persona").fill(lead)
            await page.get_by_label("In a git worktree").check()
            await button(page, "Start").click()
            await expect(page.get_by_role("status")).to_contain_text(f"on the branch cotal/{lead}")
            project.commit(project.git.tree(lead), {"src/app.txt": "first\n<b>second</b>\n"})
            await visit(page, "Changes")
            await page.get_by_role("link", name="1 commit ahead").click()
            await button(page.get_by_role("region", name="src/app.txt"), "Comment on line 2").click()
            await page.keyboard.type("No markup here\n")
            await expect(page.get_by_role("status")).to_contain_text(f"T1 for {lead}")
            shown = space.cotal("tasks", "show", "T1")
            assert "src/app.txt:2: No markup here" in shown and "<b>second</b>" in shown

            await visit(page, "Overview")
            await standin.use_tool(lead, "cotal_worktree", verb="land", names=[lead])
            await expect(need_row(page, "Land cotal")).to_be_visible()
            await expect(need_row(page, "cotal-manager")).to_have_count(0)
            await button(need_row(page, f"Land cotal/{lead} on main"), "Allow").click()
            await eventually(lambda: "second" in project.git("show", "main:src/app.txt"))
