"""Google's generateContent API."""

import json

from tests.rig.script import Reply, Request, since_reply, sse, strings


def serves(path: str) -> bool:
    return path.endswith((":generateContent", ":streamGenerateContent"))


def parse(path: str, body: dict) -> Request:
    model, _, method = path.rpartition("/")[2].partition(":")
    system, contents = strings(body.get("systemInstruction")), body["contents"]
    return Request(
        model=model,
        system=system,
        text=f"{system}\n{strings(contents)}",
        new=strings(since_reply(contents, lambda content: content.get("role") == "model")),
        tools=tuple(tool["name"] for group in body.get("tools", ()) for tool in group.get("functionDeclarations", ())),
        body=body | {"stream": method == "streamGenerateContent"},
    )


def render(request: Request, reply: Reply) -> tuple[str, str]:
    parts = [{"text": reply.text}] if reply.text else []
    parts += [{"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}} for call in reply.calls]
    response = {
        "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
    }
    if request.body["stream"]:
        return "text/event-stream", sse(response)
    return "application/json", json.dumps(response)
