"""Runs an ACP agent on pipes, as its client."""

import asyncio

from msgspec import Raw

from cotal import __version__
from cotal.hosts import catalog
from cotal.hosts.acp import protocol
from cotal.hosts.acp.console import BOLD, DIM
from cotal.hosts.acp.conversation import AcpConversation
from cotal.hosts.acp.launch import Acp
from cotal.hosts.host import LaunchSpec
from cotal.hosts.sidecar.rpc import Rpc
from cotal.hosts.sidecar.run import Sidecar, main
from cotal.hosts.sidecar.tools import ToolServer
from cotal.inbox.paging import Page
from cotal.tools import messaging
from cotal.tools.definition import Call, Tool
from cotal.wire.errors import CotalError

_ADOPT_SECONDS = 0.3  # an agent takes in the tools just after it has listed them, and no event says so


async def drive(sidecar: Sidecar) -> int:
    spec, host = sidecar.spec, catalog.load(sidecar.spec.host)
    assert isinstance(host, Acp)

    class AcpTools(ToolServer):
        async def run(self, tool: Tool, call: Call) -> str:
            self.session.answered()  # a tool call proves that the prompt was read
            result = await super().run(tool, call)
            if tool is messaging.inbox_ or not (page := conversation.offer(mid_turn=True, beside=result)):
                return result
            call.pages.append(page)
            return f"{result}\n\n{page.text}"

        def delivered(self, call: Call, page: Page) -> None:
            conversation.returned(page)

    command, *arguments = await sidecar.mcp(AcpTools, bare_names=host.bare_names)
    start = await host.prepare(sidecar, protocol.McpServer(name="cotal", command=command, args=tuple(arguments)))
    agent = await sidecar.processes.piped([sidecar.program.path, *start.arguments], start.env)
    assert agent.stdout and agent.stdin
    sidecar.session.describe(pid=agent.pid)
    conversation = AcpConversation(sidecar, host, Rpc.over_lines(host.title, agent.stdout, agent.stdin))
    sidecar.nursery.start(conversation.rpc.serve())
    conversation.id, model = await sidecar.until(_open(conversation, host, spec, start.servers), agent)
    await sidecar.until(sidecar.tools_listed(), agent)
    await asyncio.sleep(_ADOPT_SECONDS)
    sidecar.session.started(conversation=conversation.id)
    sidecar.session.usage.uses_model(model)
    with conversation.console.attached():
        conversation.console.show(f"{host.title} is ready. Enter sends a prompt, Esc interrupts, /exit leaves.", DIM)
        if spec.prompt:
            conversation.prompt(spec.prompt)
        sidecar.session.ready()
        try:
            await sidecar.until(conversation.left.wait(), agent)
        finally:
            host.after_turn(spec)
    return 0


async def _open(
    conversation: AcpConversation, host: Acp, spec: LaunchSpec, servers: tuple[protocol.McpServer, ...]
) -> tuple[str, str | None]:
    """Opens the session. Returns its id, and its model if that is known."""
    rpc, console = conversation.rpc, conversation.console
    client = {"name": "cotal", "version": __version__}
    hello = {"protocolVersion": protocol.VERSION, "clientCapabilities": {}, "clientInfo": client}
    agent = await rpc.call("initialize", hello, protocol.Initialized)
    if agent.protocol_version != protocol.VERSION:
        raise CotalError(
            f"{host.title} speaks ACP {agent.protocol_version}, and Cotal only version {protocol.VERSION}."
        )
    if spec.resume and not agent.agent_capabilities.load_session:
        raise CotalError(f"{host.title} cannot reopen an earlier session; start it afresh.", "unimplemented")
    place = {"cwd": spec.cwd, "mcpServers": servers}
    opened = None
    if spec.resume:
        session = spec.resume.session
        try:
            opened = (
                await rpc.call("session/load", {"sessionId": session, **place}, protocol.Loaded)
                or protocol.SessionReply()
            )
        except CotalError as error:  # Gemini CLI does not keep a session that never had a turn
            console.show(f"{error}\nThis is a new session, in place of {session}.", BOLD)
    if opened is None:
        opened = await rpc.call("session/new", place, protocol.SessionReply)
        session = opened.session_id
    if spec.model and not host.model_in_arguments:
        if setting := opened.setting("model"):
            opened = await _choose(rpc, session, setting, spec.model)  # the model decides which variants there are
        else:
            await rpc.call("session/set_model", {"sessionId": session, "modelId": spec.model}, Raw)
    if spec.variant and not host.variant_in_arguments:
        if not (setting := opened.setting("thought_level")):
            raise CotalError(f"{host.title} offers no variants of this model; leave the variant out.", "unimplemented")
        await _choose(rpc, session, setting, spec.variant)
    if spec.permission_mode and not host.mode_in_arguments:
        await rpc.call("session/set_mode", {"sessionId": session, "modeId": spec.permission_mode}, Raw)
    return session, spec.model or opened.model


async def _choose(rpc: Rpc, session: str, setting: str, value: str) -> protocol.SessionReply:
    choice = {"sessionId": session, "configId": setting, "value": value}
    return await rpc.call("session/set_config_option", choice, protocol.SessionReply)


if __name__ == "__main__":
    main(drive)
