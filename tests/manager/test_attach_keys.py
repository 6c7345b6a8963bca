"""What a person's terminal sends, through `cotal attach`."""

from tests.rig.space import eventually

CTRL_Z = "\x1a\x1b[122;5u\x1b[122;133:3u\x1b[27;5;122~\x1b[1103::122;5u"


async def test_ctrl_z_never_reaches_an_agent_and_a_paste_never_detaches(team):
    team.cotal("start", name := team.persona("typed", "keys"))
    terminal = team.home.terminal("cotal", "attach", name)
    await terminal.shows("has joined")
    terminal.type(f"one{CTRL_Z}two\r")
    await terminal.shows("typed onetwo at")
    terminal.type("\x1b[200~\x1d\x1b[201~\rafter\r")
    await terminal.shows("typed after at")
    terminal.type("\x1b[93;197u")
    await terminal.shows(f"Detached from {name}")


async def test_ctrl_z_gives_the_person_their_shell_and_fg_returns(team):
    team.cotal("start", name := team.persona("typed", "keys"))
    shell = team.home.terminal("bash", "--norc", "-i")
    await shell.submit(f"cotal attach {name}")
    await shell.shows("has joined")
    shell.type("\x1a")
    await shell.shows("Stopped")
    await shell.submit("fg")
    await shell.shows(lambda screen: "Stopped" not in screen and "has joined" in screen)
    shell.type("back\r")
    await eventually(lambda: "typed back" in team.cotal("attach", name, "--print"))
