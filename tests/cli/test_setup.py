import json

from mcp import Client, StdioServerParameters


async def test_the_printed_entry_starts_a_working_server(space):
    entry = json.loads(space.cotal("setup", "--print"))["mcpServers"]["cotal"]
    name = space.unique("printed")
    async with Client(StdioServerParameters(**entry, env=space.home.env | {"COTAL_NAME": name})) as client:
        assert f"You are {name}" in (await client.call_tool("cotal_orientation")).content[0].text
