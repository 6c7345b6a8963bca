"""The running connector: the MCP server that also takes the hooks, and the sockets of the start hook and the relay."""

import asyncio
import contextlib
import os
from functools import partial
from pathlib import Path

import msgspec

from cotal.agent.identity import Identity
from cotal.agent.session import Session
from cotal.hosts.claude import hooks
from cotal.hosts.claude.approvals import ClaudeApprovals
from cotal.hosts.claude.conversation import ClaudeConversation
from cotal.hosts.claude.folders import config_folder, is_saved
from cotal.hosts.claude.hooks import Hook, RequestId
from cotal.hosts.claude.relay import ClaudeRelay, RelayEvent
from cotal.hosts.claude.routes import LAUNCHED, MeetingPlace, Route
from cotal.hosts.claude.status import StatusWatcher
from cotal.hosts.claude.transcript import ClaudeTranscript
from cotal.hosts.claude.usage import ClaudeUsage
from cotal.hosts.claude.waking import Waker
from cotal.inbox.paging import Page
from cotal.inbox.state import Wake
from cotal.mesh.nursery import log, wait_for
from cotal.system import sockets
from cotal.tools import protocol
from cotal.tools.catalog import INSTRUCTIONS
from cotal.tools.connector import notify_channel
from cotal.tools.definition import Call
from cotal.tools.server import Server, serve_stdio

_TOOL_USE_ID = "claudecode/toolUseId"  # on every call that a model makes, and on no hook's
_ADOPT_SECONDS = 0.3  # from our tool list to Claude Code having it in place, where the relay does not say so first
_START_SECONDS = 5


class ClaudeServer(Server):
    def __init__(self, session: Session, listing: protocol.ToolListing, route: Route, folder: Path) -> None:
        """`folder` is the meeting place, which is named for Claude Code's process id."""
        super().__init__(session, listing, protocol.write_stdout)
        self.relay = ClaudeRelay(self._relayed, session.misread)
        self._waker = Waker(os.environ, folder / hooks.WAKE_FILE, self.relay)
        self._route = route
        self._approvals = ClaudeApprovals(session)
        self._greeted = asyncio.Event()
        self._adopted = asyncio.Event()
        self.conversation = ClaudeConversation(session, route, self._waker)
        self.transcript = ClaudeTranscript(payloads=session.peer.identity.persona.event_payloads)
        self.usage = ClaudeUsage(session.usage)
        status_file = config_folder(os.environ) / "sessions" / f"{folder.name}.json"
        self.status = StatusWatcher(status_file, self.conversation, session, self._waker)
        session.describe(host="claude", pid=int(folder.name))

    def receive(self, frame: protocol.Frame) -> None:
        params = frame.params
        if not (frame.method == "tools/call" and params and params.name == hooks.TOOL) or _TOOL_USE_ID in params.meta:
            return super().receive(frame)
        try:
            return self._hooked(frame, msgspec.convert(params.arguments, Hook))
        except msgspec.DecodeError as error:
            self.session.misread(f"one of its hooks has changed ({error})")
            return self.answer(frame, f"Cotal could not read this hook: {error}.", failed=True)

    def _hooked(self, request: protocol.Frame, hook: Hook) -> None:
        event = hook.hook_event_name
        if event in ("PostToolBatch", "Stop"):
            self._approvals.step_ended(hook.agent_id)
        output = self.conversation.handle(hook, request.id)
        if event in ("Stop", "StopFailure"):
            self._approvals.turn_ended()
        if event == "PermissionRequest" and not output and _has_dialogs():
            self._approvals.requested(hook, request.id, partial(self.answer, request))
        elif hook.about_to_write and not self.session.paused:
            self.session.nursery.start(self._guard_write(request, hook))
        else:
            self.answer(request, output)
        self.transcript.grew(hook.transcript_path)
        self.status.changed.set()

    def _relayed(self, event: RelayEvent) -> None:
        self.conversation.totals = event.totals
        self.session.describe(model=event.model)  # the start hook of a resumed session names none
        self.usage.relayed(event)
        self.status.report(event)
        match event.event:
            case "listening":
                if self._route is LAUNCHED:  # only there has the relay waited for the tools
                    self._adopted.set()
                self.session.usage.compact_with(self.relay.compact)
            case "state":
                self._approvals.state_changed(dialog_is_up=event.status == "waiting")
            case "drawn" if event.dialog:
                self._approvals.dialog_drawn(event.dialog)
            case "answered" if event.dialog:
                self._approvals.dialog_answered(event.dialog)
            case "load":  # a rewind, for one
                self.session.lost()
            case "submit" if event.refusal:
                self.session.nursery.start(self._waker.submit_refused())

    async def wake(self, reason: Wake, *, channel: bool) -> None:
        if self._waker.unheard and (dialog := self.status.open_dialog()):
            self.session.blocked(dialog)
            self.status.changed.set()
            return
        await self._waker.wake()
        if channel:
            await notify_channel(reason)

    async def _guard_write(self, request: protocol.Frame, hook: Hook) -> None:
        warning = await self.session.before_write([hook.about_to_write], hook.cwd)
        with contextlib.suppress(BrokenPipeError):  # the host has gone
            self.answer(request, hooks.deny(warning) if warning else "")

    def cancelled(self, request: RequestId) -> None:
        if request is not None:  # Claude Code cancels a call that timed out, and ignores the answer
            self.session.lost(request)
            self._approvals.cancelled(request)
        super().cancelled(request)

    def by_subagent(self, call: Call) -> bool:
        return call.meta.get(_TOOL_USE_ID) in self.conversation.subagent_calls

    def delivered(self, call: Call, page: Page) -> None:
        self.conversation.returned(call.id, page)

    def take_over_session(self) -> None:
        """Reports what the start hook told an earlier connector, so that the conversation can still be resumed."""
        self._greeted.set()
        conversation = os.environ.get("CLAUDE_CODE_SESSION_ID", "")
        if is_saved(conversation, os.environ):
            self.session.describe(conversation=conversation)
        else:
            self.session.started(conversation=conversation)

    async def start(self) -> None:
        """Lets wakes begin, even with no start hook, as when hooks are off."""
        await wait_for(self._adopted, _ADOPT_SECONDS)
        self._adopted.set()
        await wait_for(self._greeted, _START_SECONDS)
        self.session.ready()

    def accept_start_hook(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.session.nursery.start(self._answer_start_hook(reader, writer))

    async def _answer_start_hook(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.closing(writer):
                writer.write((await self._greet(msgspec.json.decode(await reader.readline(), type=Hook))).encode())
                await writer.drain()
        except (OSError, msgspec.DecodeError) as error:
            log.warning("The start hook was not answered: %s", error)
        self._greeted.set()

    async def _greet(self, hook: Hook) -> str:
        """Answers SessionStart with the mesh's rules, since a turn that a wake opened gets no MCP instructions."""
        if hook.agent_id:
            return ""
        self.conversation.started(hook)
        self.transcript.started(hook.transcript_path)
        card = await self.session.card.write(hooks.CONTEXT_UNITS - len(INSTRUCTIONS))
        await self._adopted.wait()
        context = f"{INSTRUCTIONS}\n{card}"
        return hooks.answer("SessionStart", additionalContext=context, watchPaths=[str(self._waker.file)])


def _has_dialogs() -> bool:
    """Says whether this is the terminal UI. Under `claude -p`, a hook that waits would only put off the refusal."""
    return not os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk")


async def serve(
    identity: Identity,
    listing: protocol.ToolListing,
    route: Route,
    place: MeetingPlace,
    *,
    channel: bool,
    mirrors: bool,
) -> None:
    async with Session(identity, "woken", mirrors=mirrors) as session:
        server = ClaudeServer(session, listing, route, place.folder)
        if place.inherited:
            server.take_over_session()
        session.wake_with(partial(server.wake, channel=channel))
        session.nursery.start(server.start())
        session.nursery.start(server.status.run())
        session.nursery.start(server.transcript.follow(session.mirror, server.usage.counted))
        with (
            contextlib.closing(await sockets.serve(place.start_hooks, server.accept_start_hook)),
            contextlib.closing(await sockets.serve(place.relay, server.relay.accept)),
        ):
            await serve_stdio(server)
