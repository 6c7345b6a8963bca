"""Anthropic's Messages API."""

import json
import uuid

from tests.rig.script import Reply, Request, since_reply, sse, strings


def serves(path: str) -> bool:
    return path.endswith("/v1/messages")


def parse(_: str, body: dict) -> Request:
    system, messages = strings(body.get("system")), body["messages"]
    return Request(
        model=body["model"],
        system=system,
        text=f"{system}\n{strings(messages)}",
        new=strings(since_reply(messages, lambda message: message["role"] == "assistant")),
        tools=tuple(tool["name"] for tool in body.get("tools", ()) if not tool.get("defer_loading")),
        body=body,
    )


def render(request: Request, reply: Reply) -> tuple[str, str]:
    blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": reply.text})] if reply.text else []
    blocks += [
        (
            {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)},
        )
        for call in reply.calls
    ]
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": request.model}
    usage = {"input_tokens": 10, "output_tokens": 5}
    events = [{"type": "message_start", "message": {**message, "content": [], "stop_reason": None, "usage": usage}}]
    for index, (start, delta) in enumerate(blocks):
        events += [
            {"type": "content_block_start", "index": index, "content_block": start},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if reply.calls else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "text/event-stream", "".join(sse(event, event["type"]) for event in events)
