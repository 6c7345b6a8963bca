"""The commands that handle the whole store. This scenario comes last, since it clears the history."""

from tests.rig.home import Home
from tests.rig.space import Space


async def run(project, clock):
    space = project.space
    space.cotal("start", "persona1")
    space.kill("daemon")
    with clock("`cotal up` after the daemon has died", grows=True):
        space.cotal("up")
    with clock("`cotal run ps` straight after that", grows=True):
        space.cotal("run", "ps")
    with clock("`cotal down`", grows=True):
        space.cotal("down")
    with clock("`cotal up` after `cotal down`", grows=True):
        space.cotal("up")
    with clock("`cotal resume --all`"):
        space.cotal("resume", "--all")
    with clock("`cotal backup`", grows=True):
        space.cotal("backup", space.home.root / "backup")
    with Home() as home:
        elsewhere = Space(home)
        with clock("`cotal restore`", grows=True):
            elsewhere.cotal("restore", space.home.root / "backup")
        elsewhere.cotal("down", "--space", space.name)
    with clock("`cotal history clear --dms`", grows=True):
        space.cotal("history", "clear", "--dms", "--force")
