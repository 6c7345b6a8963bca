"""An agent's whole life on each real host, steered from the dashboard alone."""

import re

import pytest
from playwright.async_api import expect

from tests.rig.script import Reply, say
from tests.rig.space import eventually
from tests.rig.team import team_on
from tests.rig.variant import variants
from tests.views.browsing import button, dashboard, need_row, terminal

pytestmark = pytest.mark.hosts

HOSTS = [pytest.param(host, id=host.id, marks=[] if host.id == "claude" else [pytest.mark.long]) for host in variants()]


async def write(page, text):
    await button(page, "Message").click()
    await page.get_by_label("Text").fill(text)
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_have_count(0)


async def decide(page, name, verdict):
    """Answers the agent's request: in its row, or in the dialog where the row cannot show all of it."""
    row, dialog = need_row(page, name), page.get_by_role("dialog")
    await expect(row).to_contain_text(re.compile("risky|nothing-here"))
    await expect(button(row, "Deny")).to_be_visible()
    if verdict == "Deny":
        await button(row, "Deny").click()
        await page.keyboard.type("Not on a Friday\n")
    elif await button(row, "Review").count():
        await button(row, "Review").click()
        await button(dialog, "Allow").click()
    else:
        await button(row, "Allow").click()
    await expect(page.get_by_role("status")).to_contain_text("Denied" if verdict == "Deny" else "Allowed")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("host", HOSTS)
async def test_start_screen_approve_deny_pause_wake_budget_resume_and_stop(host, monkeypatch):
    with team_on(host) as team:
        space, (name, model) = team.space, team.persona(agent=host.agent)
        space.home.enter(monkeypatch)
        model.on("Remember plums", say("Plums are noted."))
        async with dashboard(space) as page:
            state = page.locator(".standing .state")
            await button(page, "Start an agent").click()
            await page.get_by_label("Persona").fill(name)
            await page.get_by_label("Task").fill("Remember plums.")
            await button(page, "Start").click()
            await button(need_row(page, "Plums are noted."), "Mark as read").click()
            await page.locator(".team").get_by_role("link", name=name).click()
            await expect(terminal(page)).to_contain_text(re.compile(r"\w"))
            model.on("And pears", say("Pears are noted."))
            await write(page, "And pears.")
            await expect(terminal(page)).to_contain_text("Pears are noted.")

            for verdict in ("Deny", "Allow") if host.risky else ():
                model.on(f"{verdict} the risk", host.risky, say(f"Past the {verdict}."))
                await write(page, f"{verdict} the risk")
                await decide(page, name, verdict)
                if verdict == "Deny":
                    await model.saw("Not on a Friday")
                    assert not list(space.home.project.glob("risky*"))
                else:
                    await expect(terminal(page)).to_contain_text("Past the Allow.")
                    assert host.agent == "hermes" or list(space.home.project.glob("risky*"))
                await expect(state).to_have_text("idle")
                model.reset()

            await button(page, "Pause").click()
            await expect(state).to_have_text("paused")
            await write(page, "sent in the pause")
            await expect(page.locator(".standing dl")).to_contain_text("Unread")
            assert not any("sent in the pause" in request.text for request in model.requests)
            await button(page, "Unpause").click()
            await model.saw("sent in the pause")
            await expect(page.locator(".standing dl")).not_to_contain_text("Unread")
            await expect(state).to_have_text("idle")

            model.on("outlast a failure", Reply("That request is refused.", status=400), always=True)
            await write(page, "outlast a failure")
            await expect(need_row(page, "turn failed")).to_be_visible()
            model.reset()
            await button(page, "Wake").click()
            await expect(page.locator(".standing dl")).not_to_contain_text("Unread")
            await expect(state).to_have_text("idle")

            if host.counts_tokens:
                space.cotal("budget", name, "--tokens", space.json("usage", name)[0]["tokens"] + 1)
                await write(page, "spend the rest")
                await expect(state).to_have_text("paused")
                await write(page, "over the budget")
                await eventually(lambda: "A budget is spent" in space.cotal("inbox"))
                assert not any("over the budget" in request.text for request in model.requests)
                space.cotal("budget", name, "--remove")
                await model.saw("over the budget")
                await expect(page.locator(".standing dl")).not_to_contain_text("Unread")
                await expect(state).to_have_text("idle")

            model_name = space.json("usage", name)[0]["model"]
            space.cotal("down")
            space.up()
            await button(page, "Resume").click()
            await expect(state).to_have_text("idle")
            await expect(page.get_by_role("main")).to_contain_text(model_name or "")
            assert space.json("usage", name)[0]["model"] == model_name
            await write(page, "back again")
            assert "Plums are noted." in (await model.saw("back again")).text or not host.reopens

            await button(page, "Stop").click()
            await button(page.get_by_role("dialog"), "Stop").click()
            await expect(page.get_by_role("status")).to_contain_text(f"Stopped {name}.")
            await eventually(lambda: space.json("ps", "--all") == [])
