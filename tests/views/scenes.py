"""Things that happen on a mesh, for a view to show."""

import cotal
from cotal.mesh.client import connect
from cotal.wire import runs
from tests.rig.space import eventually

# Markup of every kind that a view could be tempted to obey. The one address is a file of the dashboard's own server.
AWKWARD = (
    "<img src=pixel.png onerror=\"document.title='ran'\"><script>document.title='ran'</script> "
    "[bold red]loud[/] [/nothing] [@click=app.quit]x \x1b[2J\x1b]0;ran\x07 [link](javascript:document.title='ran')"
)
AWKWARD_NAME = "<b>[red]x[@click=app.quit]"
HUGE = "*a [b `c " * 110_000


def talker(mesh, stem, channel=None, **keys):
    channels = [channel] if channel else []
    return cotal.join(mesh.unique(stem), subscribe=channels, allow_publish=channels, **keys)


async def start_run(mesh, source, file="gate.js"):
    async with connect(mesh.login()) as client:
        return (await client.call(runs.START, runs.StartRun(source=source, file=file))).run_id


async def start_gate(mesh, question, schema='"boolean"'):
    """Starts a run that logs the answer to its one checkpoint."""
    options = f"{{ schema: {schema} }}" if schema else "{}"
    return await start_run(mesh, f'log(json.stringify((await checkpoint("gate", "{question}", {options})).value))')


def fan_out(question, *branches, timeout="1h"):
    """Returns a program in which each branch has a checkpoint."""
    gate = f'checkpoint("gate", "{question}", {{ schema: "boolean", timeout: "{timeout}" }})'
    return f'await fanOut({list(branches)}, async (part) => await {gate}, {{ name: "all", key: (part) => part }})'


async def open_questions(mesh, run):
    async with connect(mesh.login()) as client:
        return [question.step for question in (await client.call(runs.STATUS, runs.Inspect(run))).questions]


async def answer_given(mesh, run):
    async with connect(mesh.login()) as client:

        async def logged():
            status = await client.call(runs.STATUS, runs.Inspect(run))
            return status.run.ended_at and status.log

        return (await eventually(logged))[0]


def need(model, kind, who=None):
    return next((need for need in model.needs if need.kind == kind and who in (None, need.who)), None)
