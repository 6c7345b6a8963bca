"""What a scripted model does, in words that belong to no vendor's API."""

import asyncio
import json
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

DEADLINE = 90  # seconds; only a failing test waits this long


@dataclass(frozen=True)
class Request:
    """One call from a host to its model. A dialect fills it in."""

    model: str
    system: str
    text: str  # the system prompt, then the whole conversation
    new: str  # what follows the model's last reply: prompts, tool results, injected context
    tools: tuple[str, ...]
    body: dict = field(repr=False)
    at: float = field(default_factory=time.perf_counter)

    def tool(self, name: str) -> str:
        """Finds the offered tool that is `name` under the host's prefix. If there is none, the host must refuse it."""
        return min((tool for tool in self.tools if tool.endswith(name)), key=len, default=name)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:20])


@dataclass(frozen=True)
class Reply:
    """Text, tool calls or both; or, with a status other than 200, a failure."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)  # of a failure
    error: dict | None = None  # its body, where a vendor's own fields matter

    def __add__(self, other: "Reply") -> "Reply":
        return Reply(self.text + other.text, self.calls + other.calls)


def say(text: str) -> Reply:
    return Reply(text)


def call(tool: str, /, **arguments) -> Reply:
    return Reply(calls=(Call(tool, arguments),))


def fail(status: int = 500, headers: dict[str, str] | None = None) -> Reply:
    return Reply("scripted failure", status=status, headers=headers or {})


OK = say("ok")


class Hold:
    """A step that keeps the host waiting for its model until the test releases it."""

    def __init__(self, then: Reply = OK) -> None:
        self._then = then
        self._reached = threading.Event()
        self._released = threading.Event()

    def __call__(self, _: Request) -> Reply:
        self._reached.set()
        self._released.wait()
        return self._then

    async def reached(self) -> None:
        assert await asyncio.to_thread(self._reached.wait, DEADLINE), "the model was never asked for the held step"

    def release(self) -> None:
        self._released.set()


Step = Reply | Callable[[Request], Reply]


@dataclass(frozen=True)
class _Rule:
    trigger: str
    steps: tuple[Step, ...]
    always: bool


class Script:
    """One agent's model. It says "ok" unless a rule applies, and records each request."""

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._rules: list[_Rule] = []
        self._steps: deque[Step] = deque()
        self._holds: list[Hold] = []
        self._changed = threading.Condition()

    def on(self, trigger: str, *steps: Step, always: bool = False) -> None:
        """Answers the request whose new input holds `trigger`, and the following ones, with `steps`.

        A rule fires once unless `always`. Its steps go ahead of those that an earlier rule has left.
        """
        with self._changed:
            self._rules.append(_Rule(trigger, steps, always))
            self._holds += [step for step in steps if isinstance(step, Hold)]

    def reset(self) -> None:
        """Drops the rules and the steps left, and releases every hold. The record of requests stays."""
        with self._changed:
            self._rules.clear()
            self._steps.clear()
            for hold in self._holds:
                hold.release()

    def answer(self, request: Request) -> Reply:
        with self._changed:
            if rule := next((rule for rule in self._rules if rule.trigger in request.new), None):
                self._steps.extendleft(reversed(rule.steps))
                if not rule.always:
                    self._rules.remove(rule)
            step = self._steps.popleft() if self._steps else OK
            self.requests.append(request)
            self._changed.notify_all()
        reply = step if isinstance(step, Reply) else step(request)
        calls = tuple(Call(request.tool(one.name), one.arguments) for one in reply.calls)
        return replace(reply, calls=calls)

    async def saw(self, wanted: str | Callable[[Request], object], since: int = 0, within: float = DEADLINE) -> Request:
        """Waits for the first request from number `since` on that holds this text, or passes this check."""
        check = (lambda request: wanted in request.text) if isinstance(wanted, str) else wanted

        def wait() -> Request | None:
            with self._changed:
                return self._changed.wait_for(lambda: next(filter(check, self.requests[since:]), None), within)

        found = await asyncio.to_thread(wait)
        assert found, f"the model never saw {wanted!r}; its last inputs:\n" + "\n---\n".join(
            request.new[-1500:] for request in self.requests[-3:]
        )
        return found


def strings(value: object) -> str:
    """Returns every string in a JSON value, one a line and unescaped, so that a test sees text as it was sent."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return "\n".join(filter(None, map(strings, value)))
    return value if isinstance(value, str) else ""


def since_reply(messages: list[dict], is_reply: Callable[[dict], bool]) -> list[dict]:
    last = max((index for index, message in enumerate(messages) if is_reply(message)), default=-1)
    return messages[last + 1 :]


def sse(data: dict | str, event: str | None = None) -> str:
    return (f"event: {event}\n" if event else "") + f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n"
