"""The console under a hasty mouse: no click hits something that the person has not seen."""

from textual import events
from textual.widgets import Button

from cotal.views.console.dialogs import Form
from tests.rig.space import eventually
from tests.views.scenes import fan_out, open_questions, start_run
from tests.views.test_console import at_console


async def click(person, at):
    """Clicks as a terminal reports it, so that Textual counts the clicks itself."""
    person.app.CLICK_CHAIN_TIME_THRESHOLD = 60  # however slow the machine, the same place makes a double-click
    for event in (events.MouseDown, events.MouseUp):
        person.app.post_message(event(None, *at, 0, 0, 1, False, False, False))
    await person.press()


async def test_a_double_click_opens_only_the_row_that_both_clicks_were_on(mesh, controller):
    run = await start_run(mesh, fan_out("Deploy?", "eu", "us", "asia"))
    async with at_console(controller) as person:
        await person.sees("[eu]", "[us]", "[asia]")
        row = 40, next(y for y, line in enumerate(person.screen.splitlines()) if "[eu]" in line)
        await click(person, row)
        await controller.approve(run, next(step for step in await open_questions(mesh, run) if "/b:eu/" in step))
        await eventually(lambda: "[eu]" not in person.screen)
        await click(person, row)
        await person.press("n")
        assert not isinstance(person.app.screen, Form)
        for _ in range(2):
            await click(person, (41, row[1]))
        await person.sees("Approve", "Reject")
    mesh.cotal("run", "cancel", run)


async def test_a_button_ignores_the_rest_of_a_click_that_began_before_it_was_there(mesh, controller, monkeypatch):
    run = await start_run(mesh, fan_out("Release?", "eu", "us"))
    async with at_console(controller) as person:

        async def approve_button():
            await person.picks("n", f"run {run}")
            await person.press("enter")
            await person.sees("Approve")
            return next(one for one in person.app.screen.query(Button) if one.name == "Approve").region.offset

        monkeypatch.setattr("cotal.views.console.widgets._STEADY_SECONDS", 60)
        await click(person, await approve_button())  # too soon
        await person.press("enter")  # which is still on Close
        await eventually(lambda: "Approve" not in person.screen)
        monkeypatch.setattr("cotal.views.console.widgets._STEADY_SECONDS", 0)
        x, y = await approve_button()
        await click(person, (x, y))  # the second half of a double-click
        await person.press("left", "right")
        assert len(await open_questions(mesh, run)) == 2
        for _ in range(3):
            await click(person, (x + 1, y))
        await person.sees("Approved.")
        assert len(await open_questions(mesh, run)) == 1 and not isinstance(person.app.screen, Form)
    mesh.cotal("run", "cancel", run)
