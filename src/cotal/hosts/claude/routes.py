"""The two ways in which Claude Code comes to run our connector, and the names that it gives us in each."""

from pathlib import Path

import msgspec
from msgspec import Struct

from cotal.system.sockets import Listener

MARKETPLACE = "cotal-mesh"
PLUGIN_ID = f"cotal@{MARKETPLACE}"
HANDOVER_SOCKET = "handover"  # in the launch folder
PLUGIN_API_SINCE = (2, 1, 358)  # the oldest version on which it was tried

NUDGE = "cotal: you have mail. If it is not shown here, call cotal_inbox."
# It reads as the user's words, which spares the paragraph that Claude Code would put round it for good.
SHORT_NUDGE = "Cotal mail"


class Route(Struct, frozen=True):
    server: str

    @property
    def tool_prefix(self) -> str:
        return f"mcp__{self.server.replace(':', '_')}__"


class MeetingPlace(Struct, frozen=True):
    """Where the start hook and the relay find the connector."""

    folder: Path  # named for Claude Code's process id
    start_hooks: Listener
    relay: Listener
    inherited: bool  # from an earlier connector, so the session is under way and no start hook comes


LAUNCHED = Route("cotal")
PLUGIN = Route("plugin:cotal:cotal")


def relay_files(route: Route, meeting: Path) -> dict[str, str]:
    """Returns the files that add `relay.js` to a plugin, by their paths in it."""
    values = {"meeting": str(meeting), "server": route.server, "launched": route is LAUNCHED}
    settings = msgspec.json.encode(values | {"nudge": NUDGE, "shortNudge": SHORT_NUDGE}).decode()
    module = Path(__file__).with_name("relay.js").read_text(encoding="utf-8").replace("$SETTINGS", settings)
    return {"hooks/hooks.json": '{"modules": ["./relay.js"]}', "hooks/relay.js": module}
