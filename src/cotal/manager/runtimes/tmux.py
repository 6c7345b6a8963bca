"""Each agent in a tmux window: of the session that the launch came from, or else of one named for the space."""

import contextlib
from collections.abc import AsyncIterator, Sequence

from cotal.manager.runtimes import Runtime
from cotal.wire.errors import CotalError

_WIDE_COLUMNS = 140  # from this width, two panes fit side by side


def _escape(words: Sequence[str]) -> list[str]:
    """Escapes an argument's final ;, which tmux would take for the end of a command."""
    return [word[:-1] + r"\;" if word.endswith(";") else word for word in words]


class Tmux(Runtime):
    variables = ("TMUX", "TMUX_PANE")

    async def check(self) -> None:
        await self.call("tmux", "-V")

    async def open(self, title: str, command: Sequence[str]) -> None:
        words = _escape((title.replace("#", "##"), *command))  # tmux expands #(…) in a name by running it
        window = ("-d", "-P", "-F", "#{window_id}", "-n", words[0], "--", *words[1:])
        session = f"cotal-{self.space}"
        if self.env.get("TMUX"):
            made = await self.call("tmux", "new-window", *window)
        else:
            try:
                made = await self.call("tmux", "new-session", "-s", session, *window)
            except CotalError:  # the session exists; any other cause fails this call as well
                made = await self.call("tmux", "new-window", "-t", f"={session}:", *window)
        await self.call("tmux", "set-option", "-q", "-w", "-t", made, "remain-on-exit", "off")

    @contextlib.asynccontextmanager
    async def beside(self, command: Sequence[str]) -> AsyncIterator[None]:
        here = ("-t", self.env["TMUX_PANE"]) if self.env.get("TMUX_PANE") else ()
        wide = int(await self.call("tmux", "display-message", "-p", *here, "#{pane_width}")) >= _WIDE_COLUMNS
        where = ("-d", "-h" if wide else "-v", "-P", "-F", "#{pane_id}", *here)
        pane = await self.call("tmux", "split-window", *where, "--", *_escape(command))
        try:
            yield
        finally:
            with contextlib.suppress(CotalError):  # the user has closed it
                await self.call("tmux", "kill-pane", "-t", pane)
