"""Calling and serving endpoint commands.

A reply subject cannot cross from one agent's account to another's, so an answer travels on a subject of its own,
which names both parties. The NATS reply subject only catches the broker's word that nobody is listening.
"""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Raw
from nats.aio.msg import Msg

from cotal import __version__
from cotal.mesh.link import Link, status_of
from cotal.mesh.nursery import Nursery, first_of, log
from cotal.wire import limits
from cotal.wire.commands import PROTOCOL, A, Answer, CallFailure, Command, Nothing, R, Request, to_json
from cotal.wire.errors import CotalError
from cotal.wire.messages import new_id
from cotal.wire.names import REGISTRY_ID
from cotal.wire.rights import Rights
from cotal.wire.subjects import ANY, ANY_INSTANCE, last_id

Handler = Callable[[str, A], Awaitable[R]]  # gets the caller's id, which the broker vouches for
Handlers = dict[Command[Any, Any], Handler[Any, Any]]

_LARGEST = 2 * limits.MESSAGE_BYTES - 4096
# While a slow command runs, its server keeps sending an empty answer under the call's id and this suffix.
_PULSE = "+"
_SLOW_SECONDS = 60  # the timeout from which a command counts as slow
_PULSE_SECONDS = 1
_SILENCE_SECONDS = 10
_RECENT_CALLS = 64  # a second copy of a call follows right behind the first
_ABSENT = {
    "registry": "The mesh's daemon is not running, and this needs it: run `cotal up`.",
    "manager": "No manager is reachable: run `cotal up` or `cotal supervise`.",
}


def _routed(link: Link, other: str, subject: str) -> str:
    """Routes a subject through the relay, unless it is for the registry or for the principal's own connections."""
    return subject if other == link.id or REGISTRY_ID in (other, link.id) else link.subjects.relayed(subject)


def check_may_call(rights: Rights, command: Command[A, R]) -> None:
    """Refuses a call without its right. The broker would too, but as if the endpoint were down."""
    if command.access not in (*rights.access, "granted", "self"):
        if rights.profile == "observer":
            fix = "an observer only reads channels and presence, so use the operator's"
        elif command.access in ("spawn", "run"):
            fix = f"it needs the {command.access} capability, which the operator grants in the agent file"
        else:
            fix = "only the operator can"
        raise CotalError(f"This credential may not call {command.endpoint} {command.name}: {fix}.", "permission-denied")


class Caller:
    """Calls commands for the length of an `async with caller.listening()` block."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._waiting: dict[str, Callable[[Answer], None]] = {}

    def listening(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._link.listen(self._link.subjects.answer(self._link.id, ANY), self._on_answer)

    async def _on_answer(self, received: Msg) -> None:
        with contextlib.suppress(ValueError, RecursionError):  # any peer can write here, but none can guess a call's id
            answer = msgspec.json.decode(received.data, type=Answer)
            if deliver := self._waiting.get(answer.id):
                deliver(answer)

    async def __call__(
        self, command: Command[A, R], args: A, *, instance: str = ANY_INSTANCE, timeout: float | None = None
    ) -> R:
        """Raises CotalError, whose outcome says whether the command may have run. `instance` is a server's id."""
        link, what = self._link, f"{command.endpoint} {command.name}"
        check_may_call(link.login.credential.holder.rights, command)
        request = Request(new_id(), Raw(to_json(args)))
        if len(request.args) > _LARGEST:
            raise CotalError(f"The arguments of {what} are larger than 2 MiB: send less.", "resource-exhausted")
        await link.ready()
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        silence: asyncio.TimerHandle | None = None

        def deliver(answer: Answer) -> None:
            if not answered.done():
                answered.set_result(answer)

        def pulsed(_: Answer) -> None:
            nonlocal silence
            if silence:
                silence.cancel()
            gone = (
                f"The {command.endpoint} went silent during {command.name}: run `cotal up`, and check whether it ran."
            )
            answer = Answer(request.id, error=CallFailure("unavailable", gone))
            silence = asyncio.get_running_loop().call_later(_SILENCE_SECONDS, deliver, answer)

        def undelivered(status: Msg | None) -> None:
            if status is None:
                failure = CallFailure("unavailable", f"The link dropped during {what}: check whether it ran.")
            else:
                absent = f"{command.endpoint} is not running, or this credential may not call {command.name}."
                failure = CallFailure("unavailable", _ABSENT.get(command.endpoint, absent), "not-executed")
            deliver(Answer(request.id, error=failure))

        subject = link.subjects.call(command.access, command.endpoint, instance, command.name, link.id)
        subject = _routed(link, REGISTRY_ID if command.endpoint == "registry" else instance, subject)
        self._waiting |= {request.id: deliver, request.id + _PULSE: pulsed}
        try:
            with link.replies(undelivered) as inbox:
                await link.publish(subject, msgspec.json.encode(request), inbox)
                async with asyncio.timeout(timeout or command.timeout):
                    answer = await answered
        except TimeoutError:
            raise CotalError(
                f"{what} did not answer in time: check whether it ran.", "deadline-exceeded", "unknown"
            ) from None
        finally:
            del self._waiting[request.id], self._waiting[request.id + _PULSE]
            if silence:
                silence.cancel()
        if failure := answer.error:
            raise CotalError(failure.message, failure.code, failure.outcome, failure.details)
        try:
            return msgspec.json.decode(answer.result, type=command.reply)
        except msgspec.ValidationError as error:
            raise CotalError(f"{what} answered out of contract: {error}.", "contract-mismatch", "unknown") from None


async def _run(command: Command[A, R], handler: Handler[A, R], caller: str, request: Request) -> Answer:
    try:
        if request.protocol != PROTOCOL:
            older = "the caller" if request.protocol < PROTOCOL else f"the {command.endpoint}"
            raise CotalError(
                f"The {command.endpoint} speaks Cotal's protocol {PROTOCOL} (version {__version__}) and the caller "
                f"speaks {request.protocol}: upgrade {older}, then run `cotal restart --all`.",
                "unsupported-version",
            )
        try:
            args = msgspec.json.decode(request.args, type=command.args)
        except msgspec.ValidationError as error:
            raise CotalError(f"Bad arguments for {command.name}: {error}.") from None
        reply = await handler(caller, args)
        result = msgspec.json.encode(Nothing() if command.reply is Nothing else reply)
        if len(result) > _LARGEST:
            raise CotalError("The reply is too large: ask for a smaller page.", "resource-exhausted", "executed")
        return Answer(request.id, Raw(result))
    except CotalError as error:
        return Answer(request.id, error=CallFailure(error.code, str(error), error.outcome, error.details))
    except Exception:
        log.exception("%s %s failed", command.endpoint, command.name)
        return Answer(
            request.id, error=CallFailure("internal", f"{command.name} failed: see the log of {command.endpoint}.")
        )


async def _pulse(link: Link, subject: str, request: Request) -> Answer:
    """Tells the caller that its call is being worked on, until this is cancelled."""
    while True:
        with contextlib.suppress(CotalError):  # the link is down, and may come back
            await link.publish(subject, msgspec.json.encode(Answer(request.id + _PULSE)))
        await asyncio.sleep(_PULSE_SECONDS)


@contextlib.asynccontextmanager
async def serve(link: Link, handlers: Handlers, *, anycast: bool = True) -> AsyncIterator[None]:
    """Answers calls, concurrently, to this link's id as the instance and, with `anycast`, to any instance."""
    # While the broker updates an account, its old and its new imports both carry what it sends.
    recent = collections.deque[str](maxlen=_RECENT_CALLS)

    def listener(command: Command[Any, Any]) -> Callable[[Msg], Awaitable[None]]:
        async def answer(caller: str, request: Request) -> None:
            subject = _routed(link, caller, link.subjects.answer(caller, link.id))
            work = _run(command, handlers[command], caller, request)
            reply = await (first_of(work, _pulse(link, subject, request)) if command.timeout >= _SLOW_SECONDS else work)
            try:
                await link.publish(subject, msgspec.json.encode(reply))
            except Exception:  # one call's trouble must not end the server
                log.exception("The answer to %s %s could not be sent", command.endpoint, command.name)
                failure = CallFailure(
                    "internal", f"{command.name} gave no answer: see the log of {command.endpoint}.", "unknown"
                )
                await link.publish(subject, msgspec.json.encode(Answer(request.id, error=failure)))

        async def on_call(received: Msg) -> None:
            with contextlib.suppress(ValueError, RecursionError):  # without a readable id there is no one to answer
                request = msgspec.json.decode(received.data, type=Request)
                if (call := f"{received.subject} {request.id}") not in recent:
                    recent.append(call)
                    calls.start(answer(last_id(received.subject), request))

        return on_call

    async with Nursery() as calls, contextlib.AsyncExitStack() as stack:
        for command in handlers:
            for instance in (link.id, ANY_INSTANCE) if anycast else (link.id,):
                subject = link.subjects.call(command.access, command.endpoint, instance, command.name, ANY)
                group = "servers" if instance == ANY_INSTANCE else ""
                await stack.enter_async_context(link.listen(subject, listener(command), group))
        await link.flush()
        yield


@contextlib.asynccontextmanager
async def relay(link: Link) -> AsyncIterator[None]:
    """Carries endpoint calls and answers from one agent's account to another's.

    They enter the space's account by a service import and leave it by a stream export, and the broker never chains
    those two. So the registry publishes each one again, unread. The importer's grant has fixed who may say what.
    It keeps no state: the caller's reply subject rides inside ours, to pass on the word that nobody listens.
    """
    subjects, inbox = link.subjects, f"{link.new_inbox()}."

    async def forward(received: Msg) -> None:
        await link.publish(
            subjects.unrelayed(received.subject), received.data, received.reply and inbox + received.reply
        )

    async def bounce(reply: Msg) -> None:
        if status_of(reply) == "503":
            await link.publish(reply.subject.removeprefix(inbox))

    async with link.listen(f"{inbox}>", bounce), link.listen(subjects.relayed(f"{subjects.root}.>"), forward, "relays"):
        yield
