"""Each agent in a cmux workspace, which cmux shows as a tab.

Written from cmux's CLI reference and tested against a recording fake, never against cmux itself.
"""

import contextlib
from collections.abc import AsyncIterator, Sequence

from cotal.manager.runtimes import Runtime
from cotal.system.quoting import shell_join
from cotal.wire.errors import CotalError
from cotal.wire.names import quote


class Cmux(Runtime):
    variables = ("CMUX_WORKSPACE_ID", "CMUX_SOCKET_PATH")
    inside_only = True

    async def check(self) -> None:
        await self.call("cmux", "ping")

    async def open(self, title: str, command: Sequence[str]) -> None:
        # cmux types this line into the new tab's shell, so the title stays out of it.
        line = f'{shell_join(command)}; cmux close-workspace --workspace "$CMUX_WORKSPACE_ID"'
        answer = await self.call("cmux", "new-workspace", "--command", line)
        match answer.split():
            case ["OK", workspace]:
                await self.call("cmux", "rename-workspace", "--workspace", workspace, "--", title)
            case _:
                raise CotalError(f"cmux answered {quote(answer)} instead of naming the new tab.", "internal")

    @contextlib.asynccontextmanager
    async def beside(self, command: Sequence[str]) -> AsyncIterator[None]:
        answer = await self.call("cmux", "new-split", "right")
        surface = next((word for word in answer.split() if word.startswith("surface:")), None)
        if surface is None:
            raise CotalError(f"cmux answered {quote(answer)} instead of naming the new pane.", "internal")
        try:
            await self.call("cmux", "send", "--surface", surface, f"exec {shell_join(command)}")
            await self.call("cmux", "send-key", "--surface", surface, "enter")
            yield
        finally:
            with contextlib.suppress(CotalError):  # the user has closed it
                await self.call("cmux", "close-surface", "--surface", surface)
