"""OpenAI's chat completions API."""

import json
import uuid

from tests.rig.script import Reply, Request, since_reply, sse, strings


def serves(path: str) -> bool:
    return path.endswith("/chat/completions")


def parse(_: str, body: dict) -> Request:
    messages = body["messages"]
    return Request(
        model=body["model"],
        system=strings([message for message in messages if message["role"] in ("system", "developer")]),
        text=strings(messages),
        new=strings(since_reply(messages, lambda message: message["role"] == "assistant")),
        tools=tuple(tool["function"]["name"] for tool in body.get("tools") or ()),
        body=body,
    )


def render(request: Request, reply: Reply) -> tuple[str, str]:
    message = {"role": "assistant", "content": reply.text or None}
    if reply.calls:
        message["tool_calls"] = [
            {
                "index": index,
                "id": f"call_{call.id}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate(reply.calls)
        ]
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1, "model": request.model}
    finish = {"index": 0, "finish_reason": "tool_calls" if reply.calls else "stop"}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if not request.body.get("stream"):
        whole = {**head, "object": "chat.completion", "choices": [{**finish, "message": message}], "usage": usage}
        return "application/json", json.dumps(whole)
    chunks = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{**finish, "delta": {}}], "usage": usage},
    ]
    stream = "".join(sse({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks)
    return "text/event-stream", stream + sse("[DONE]")
