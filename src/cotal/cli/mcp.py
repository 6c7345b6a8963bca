"""The connector as an MCP server for any host."""

import os
from argparse import ArgumentParser, Namespace

from cotal.agent.identity import resolve
from cotal.hosts.claude.start_hook import MEETING
from cotal.tools import connector
from cotal.workspace.variables import flag


def mcp_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("persona", nargs="?", help="an agent file's name or path, or just a name to join under")
    parser.add_argument("--space", help="the mesh to join (default: this project's, or the only one running)")


def mcp(args: Namespace) -> None:
    """With no credential in COTAL_CREDS it enrols on this machine's mesh.
    A host runs it from its MCP settings: {"command": "cotal", "args": ["mcp", "reviewer"]}

    example: cotal mcp reviewer
    """
    if (meeting := os.environ.get(MEETING)) and not (args.persona or args.space):
        from cotal.hosts.claude.connector import main_as_command

        return main_as_command(meeting)
    return connector.run(resolve(os.environ, args.persona, args.space), channel=flag(os.environ, "COTAL_CHANNEL"))
