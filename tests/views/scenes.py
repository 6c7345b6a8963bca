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


async def start_gate(mesh, question, schema='"boolean"'):
    """A run that logs the answer to its one checkpoint."""
    source = f'log((await checkpoint("gate", "{question}", {{ schema: {schema} }})).value)'
    async with connect(mesh.login()) as client:
        return (await client.call(runs.START, runs.StartRun(source=source, file="gate.js"))).run_id


async def answer_given(mesh, run):
    async with connect(mesh.login()) as client:

        async def logged():
            status = await client.call(runs.STATUS, runs.Inspect(run))
            return status.run.ended_at and status.log

        return (await eventually(logged))[0]


def need(model, kind, who=None):
    return next((need for need in model.needs if need.kind == kind and who in (None, need.who)), None)
