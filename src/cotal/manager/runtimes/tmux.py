"""Each agent in a tmux window: of the session that the launch came from, or else of one named for the space."""

from collections.abc import Sequence

from cotal.manager.runtimes import Runtime
from cotal.wire.errors import CotalError


class Tmux(Runtime):
    variables = ("TMUX", "TMUX_PANE")

    async def check(self) -> None:
        await self.call("tmux", "-V")

    async def open(self, title: str, command: Sequence[str]) -> None:
        # tmux expands #(…) in a name by running it, and takes an argument's final ; for the end of a command.
        words = [word[:-1] + r"\;" if word.endswith(";") else word for word in (title.replace("#", "##"), *command)]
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
