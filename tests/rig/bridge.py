"""Puts a stdio MCP server on a loopback port, for a client that speaks only HTTP.

It adds what belongs to that transport, the status codes, and leaves every JSON-RPC answer to the server.
"""

import asyncio
import contextlib
import json
import re

from tests.rig.space import Connector

_STATUS = {-32601: 404, -32602: 400, -32022: 400}


@contextlib.asynccontextmanager
async def over_http(server: Connector, stand_ins: dict[str, dict]):
    """Gives the URL. A call to a tool that `stand_ins` names gets that entry's `name` and `arguments` instead."""

    async def answer(frame: dict, stateless: bool) -> tuple[int, list[dict]]:
        if "id" not in frame:
            server.write(**frame)
            return 202, []
        params = frame.get("params", {})
        reply = await server.request(frame["method"], **params | stand_ins.get(params.get("name"), {}))
        notifications = [server.unasked.get_nowait() for _ in range(server.unasked.qsize())]
        status = _STATUS.get(reply.get("error", {}).get("code"), 200) if stateless else 200
        return status, [*notifications, reply | {"id": frame["id"]}]

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            status, frames = 405, []
            if head.startswith("post"):
                body = await reader.readexactly(int(re.search(r"content-length: (\d+)", head)[1]))
                status, frames = await answer(json.loads(body), "mcp-method:" in head)
            kind, text = "application/json", "".join(map(json.dumps, frames))
            if len(frames) > 1:
                kind, text = "text/event-stream", "".join(f"data: {json.dumps(frame)}\n\n" for frame in frames)
            writer.write(f"HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\nconnection: close\r\n\r\n{text}".encode())

    async with await asyncio.start_server(serve, "127.0.0.1") as listener:
        yield f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp"
