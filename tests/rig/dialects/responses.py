"""OpenAI's Responses API. A tool in a namespace is named `namespace.tool` here."""

import json
import uuid
from collections.abc import Iterator

from tests.rig.script import Call, Reply, Request, since_reply, sse, strings


def serves(path: str) -> bool:
    return path.endswith("/responses")


def parse(_: str, body: dict) -> Request:
    items = [_joined(item) for item in body["input"] if item.get("type") != "additional_tools"]
    offered = [tool for holder in (body, *body["input"]) for tool in holder.get("tools") or ()]
    system = strings([body.get("instructions"), *(item for item in items if item.get("role") == "developer")])
    return Request(
        model=body["model"],
        system=system,
        text=strings([body.get("instructions"), items]),
        new=strings(since_reply(items, _is_reply)),
        tools=tuple(_names(offered)),
        body=body,
    )


def render(request: Request, reply: Reply) -> tuple[str, str]:
    content = [{"type": "output_text", "text": reply.text}]
    message = {"type": "message", "id": f"msg_{uuid.uuid4().hex}", "role": "assistant", "content": content}
    items = ([message] if reply.text else []) + [_call(call) for call in reply.calls]
    response = {"id": f"resp_{uuid.uuid4().hex}", "model": request.model}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    events = [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "output_index": at, "item": item} for at, item in enumerate(items)),
        {"type": "response.completed", "response": {**response, "usage": usage}},
    ]
    return "text/event-stream", "".join(sse(event, event["type"]) for event in events)


def _joined(item: dict) -> dict:
    """Joins the pieces of one message, which a model reads as one text."""
    if isinstance(item.get("content"), list):
        return item | {"content": "".join(piece.get("text", "") for piece in item["content"])}
    return item


def _is_reply(item: dict) -> bool:
    return item.get("role") == "assistant" or item.get("type") in ("function_call", "custom_tool_call")


def _names(tools: list[dict]) -> Iterator[str]:
    for tool in tools:
        if tool["type"] == "namespace":
            yield from (f"{tool['name']}.{name}" for name in _names(tool["tools"]))
        elif not tool.get("defer_loading"):
            yield tool.get("name", tool["type"])


def _call(call: Call) -> dict:
    """Encodes a tool call. One whose only argument is `freeform` goes to a tool that takes plain text."""
    namespace, _, name = call.name.rpartition(".")
    item = {"call_id": f"call_{call.id}", "name": name} | ({"namespace": namespace} if namespace else {})
    if "freeform" in call.arguments:
        return {**item, "type": "custom_tool_call", "input": call.arguments["freeform"]}
    return {**item, "type": "function_call", "arguments": json.dumps(call.arguments)}
