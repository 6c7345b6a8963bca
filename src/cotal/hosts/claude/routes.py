"""The two ways in which Claude Code comes to run our connector, and the names that it gives us in each."""

from msgspec import Struct

MARKETPLACE = "cotal-mesh"
PLUGIN_ID = f"cotal@{MARKETPLACE}"


class Route(Struct, frozen=True):
    server: str
    approves: bool = False  # whether the hook must allow our tools, as no setting of ours does

    @property
    def tool_prefix(self) -> str:
        return f"mcp__{self.server.replace(':', '_')}__"


LAUNCHED = Route("cotal")
PLUGIN = Route("plugin:cotal:cotal", approves=True)
