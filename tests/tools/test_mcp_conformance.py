"""The official MCP conformance suite, as far as it applies to a stdio server that has only tools. See docs/mcp.md."""

import asyncio
import json
import subprocess

import pytest

from tests.rig.bridge import over_http
from tests.rig.install import installed

pytestmark = pytest.mark.slow

TOOLS = ("tools-list", "tools-call-simple-text", "tools-call-error", "tools-call-with-progress")
SCENARIOS = {
    "2025-11-25": ("server-initialize", "ping", *TOOLS),
    "2026-07-28": ("server-stateless", "caching", "input-required-result-unsupported-methods", *TOOLS),
}
NOT_APPLICABLE = {
    "sep-2575-http-server-header-mismatch-400",  # stdio has no headers
    # No tool needs a capability of the client.
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    # There are no prompts or resources.
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
}


async def faults(space, version, folder):
    """The checks that failed or warned. The suite calls tools of its own, for which some of ours stand in."""
    commands, silent = installed("mcp-conformance"), space.mint(space.unique("silent")).stem
    stand_ins = {
        **{
            name: {"name": "cotal_roster"}
            for name in ("test_simple_text", "test_logging_tool", "test_streaming_elicitation")
        },
        "test_error_handling": {"name": "cotal_dm"},
        "test_tool_with_progress": {"name": "cotal_ask", "arguments": {"to": silent, "text": "?", "timeout": "5s"}},
    }
    async with space.mcp(space.unique("examined")) as server, over_http(server, stand_ins) as url:
        arguments = ("server", "--url", url, "--requirements", version, "--output-dir", folder)
        suite = await asyncio.create_subprocess_exec(
            commands / "conformance", *arguments, env={"PATH": str(commands)}, stdout=subprocess.DEVNULL
        )
        await suite.wait()
    found = {}
    for scenario in SCENARIOS[version]:
        (file,) = folder.glob(f"server-{scenario}-2*/checks.json")
        checks = json.loads(file.read_text())
        assert any(check["status"] == "SUCCESS" for check in checks), checks
        found |= {
            check["id"]: check.get("errorMessage") for check in checks if check["status"] in ("FAILURE", "WARNING")
        }
    return found


async def test_every_check_that_applies_passes(space, tmp_path):
    handshake, stateless = await asyncio.gather(*(faults(space, version, tmp_path / version) for version in SCENARIOS))
    assert handshake == {}
    assert stateless.keys() == NOT_APPLICABLE, stateless
