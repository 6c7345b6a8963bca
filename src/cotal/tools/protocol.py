"""MCP as far as it needs no mesh: framing, the handshakes and the tool list. It imports neither asyncio nor nats."""

from typing import Any

import msgspec
from msgspec import Struct

from cotal import __version__
from cotal.system.stdio import read_stdin
from cotal.system.stdio import write_stdout as write_stdout
from cotal.tools.catalog import INSTRUCTIONS
from cotal.tools.definition import Tool
from cotal.wire import limits

HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
STATELESS_VERSION = "2026-07-28"
LINE_BYTES = 8 * limits.MESSAGE_BYTES  # a message of the largest size, escaped as JSON at its worst

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS, WRONG_VERSION = -32700, -32600, -32601, -32602, -32022
_VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
_CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
_VERSIONS = (STATELESS_VERSION, *HANDSHAKE_VERSIONS)
_SERVER = {"name": "cotal", "version": __version__}
_NEVER_CACHED = {"ttlMs": 0, "cacheScope": "private"}
_COMPLETE = {"resultType": "complete", "_meta": {"io.modelcontextprotocol/serverInfo": _SERVER}}


class Params(Struct, frozen=True, rename="camel"):
    name: str = ""
    arguments: dict[str, Any] | None = None
    meta: dict[str, Any] = msgspec.field(default_factory=dict, name="_meta")
    protocol_version: str = ""
    request_id: int | str | None = None
    cursor: str | None = None


class Frame(Struct, frozen=True):
    id: int | str | None = None
    method: str = ""
    params: Params | None = None

    @property
    def stateless(self) -> bool:
        """Tells whether this request is of the stateless revision, which has no handshake."""
        return self.params is not None and self.params.meta.get(_VERSION_KEY) == STATELESS_VERSION


class _Identified(Struct):
    id: int | str | None = None


class ProtocolError(Exception):
    def __init__(self, request: int | str | None, code: int, message: str, **data: object) -> None:
        error = {"code": code, "message": message} | ({"data": data} if data else {})
        self.line = msgspec.json.encode({"jsonrpc": "2.0", "id": request, "error": error}) + b"\n"


_decode = msgspec.json.Decoder(Frame).decode


def parse(line: bytes) -> Frame:
    if len(line) > LINE_BYTES:
        raise ProtocolError(None, INVALID_REQUEST, "The request is larger than 8 MiB, and a message may be 1 MiB.")
    try:
        frame = _decode(line)
    except (ValueError, RecursionError) as error:
        try:
            request = msgspec.json.decode(line, type=_Identified).id
        except (ValueError, RecursionError):
            request = None
        code = INVALID_REQUEST if isinstance(error, msgspec.ValidationError) else PARSE_ERROR
        if "`$.params" in str(error):
            code = INVALID_PARAMS
        raise ProtocolError(request, code, f"That line is not a JSON-RPC request: {str(error)[:200]}.") from None
    if frame.id is not None:
        _check_version(frame)
    return frame


def _check_version(request: Frame) -> None:
    meta = request.params.meta if request.params else {}
    if (asked := meta.get(_VERSION_KEY, STATELESS_VERSION)) not in _VERSIONS:
        raise ProtocolError(
            request.id, WRONG_VERSION, "Unsupported protocol version", supported=_VERSIONS, requested=asked
        )
    if request.stateless or request.method == "server/discover":
        for key in (_VERSION_KEY, _CAPABILITIES_KEY):
            if key not in meta:
                raise ProtocolError(request.id, INVALID_PARAMS, f"The request's _meta lacks {key}.")


def result(request: Frame, fields: dict[str, Any]) -> bytes:
    if request.stateless:
        fields = fields | _COMPLETE
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "result": fields}) + b"\n"


def notification(method: str, params: dict[str, Any]) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", "method": method, "params": params}) + b"\n"


class LineSplitter:
    """Cuts a byte stream into lines. Of one that is too long it keeps just enough for `parse` to refuse it."""

    def __init__(self) -> None:
        self._unfinished = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        *lines, rest = data.split(b"\n")
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        if len(self._unfinished) <= LINE_BYTES:
            self._unfinished += rest
        return [line for line in lines if line and not line.isspace()]


class ToolListing:
    """What one host is offered. A host that prefixes the server's name gets `bare_names`, to end up with cotal_dm."""

    def __init__(
        self, tools: list[Tool], *, instructions: bool = True, channel: bool = False, bare_names: bool = False
    ) -> None:
        self.tools = {tool.name.removeprefix("cotal_" if bare_names else ""): tool for tool in tools}
        self.listed = False
        self._channel = channel
        capabilities: dict[str, object] = {"tools": {}, **({"experimental": {"claude/channel": {}}} if channel else {})}
        self._greeting = {"capabilities": capabilities, **({"instructions": INSTRUCTIONS} if instructions else {})}

    def entries(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "description": tool.description, "inputSchema": tool.schema()}
            | ({"annotations": {"readOnlyHint": True}} if tool.read_only else {})
            | ({"_meta": {"anthropic/alwaysLoad": True}} if tool.core else {})
            for name, tool in self.tools.items()
        ]

    def answer(self, request: Frame) -> bytes:
        """Answers any request but a tool call."""
        params = request.params or Params()
        match request.method:
            case "ping" if not request.stateless:
                return result(request, {})
            # The channel notification belongs to a session, so with it on we send the client to `initialize`.
            case "server/discover" if not self._channel:
                about = {"supportedVersions": _VERSIONS, "serverInfo": _SERVER}
                return result(request, about | self._greeting | _NEVER_CACHED | _COMPLETE)
            case "initialize" if not request.stateless:
                version = (
                    params.protocol_version if params.protocol_version in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[0]
                )
                return result(request, {"protocolVersion": version, "serverInfo": _SERVER, **self._greeting})
            case "tools/list":
                if params.cursor:
                    raise ProtocolError(request.id, INVALID_PARAMS, "The list has one page: leave out the cursor.")
                self.listed = True
                return result(request, {"tools": self.entries(), **(_NEVER_CACHED if request.stateless else {})})
        raise ProtocolError(request.id, NO_SUCH_METHOD, f"There is no method {request.method[:80]!r}.")


def answer_handshake(listing: ToolListing) -> bytes:
    """Answers stdin until the tools are listed or the client pauses, so that a host need not wait for our imports.

    Returns what it read and did not answer.
    """
    unread = b""
    while not listing.listed and (data := read_stdin(0.05)):
        unread += data
        while b"\n" in unread:
            line, _, rest = unread.partition(b"\n")
            try:
                request = parse(line)
                if request.method == "tools/call" or request.method == "notifications/cancelled":
                    return unread
                if request.id is not None and request.method:
                    write_stdout(listing.answer(request))
            except ProtocolError as error:
                write_stdout(error.line if line.strip() else b"")
            unread = rest
        if len(unread) > 65536:
            break
    return unread
