"""Turns and questions: bringing them to an agent, and taking the word that settles them."""

import asyncio
import contextlib
from typing import Any, NoReturn

import msgspec

from cotal.lang import limits, requests, rules
from cotal.lang.data import json_problem
from cotal.lang.errors import Fault
from cotal.lang.journal import JournalEntry, JournalStruct
from cotal.runs import channels, prompts
from cotal.runs.agents import RunAgent, RunAgents
from cotal.runs.principal import RunPrincipal
from cotal.runs.report import as_json, is_askable, is_question
from cotal.runs.run import ActiveRun
from cotal.wire import control, directory, runs
from cotal.wire.authority import speaks_for_user
from cotal.wire.durations import age, now_ms, time_since
from cotal.wire.errors import CotalError
from cotal.wire.messages import BACKGROUND, Part
from cotal.wire.names import digest, quote

_ENTRY_ROOM = 4_096  # for what an answer brings besides its value


class DeliveryNotes(JournalStruct, frozen=True):
    """The notes on a turn or question."""

    notices: tuple[str, ...] = ()  # the keys of those that the turn carries
    sent_to: str | None = None
    misfits: int = 0


def _notes(entry: JournalEntry) -> DeliveryNotes:
    return msgspec.convert(entry.external or {}, DeliveryNotes)


class RunTurns:
    def __init__(self, run: ActiveRun, principal: RunPrincipal, agents: RunAgents) -> None:
        self._run = run
        self._principal = principal
        self._agents = agents
        self._sending: set[str] = set()  # the keys of steps that may have reached their agent

    async def turn(self, entry: JournalEntry, request: requests.TurnStep) -> NoReturn:
        """Delivers a turn. Like `ask` and `escalate`, it goes on until it fails or the step is settled."""
        run, agent = self._run, self._agents.get(request.agent)
        if entry.external is None:
            self._check_permits(entry, request, agent)
        async with agent.turn:
            if entry.external is None and (notices := self._unread_notices(request.agent)):
                await run.annotate(entry.key, DeliveryNotes(notices))
            carried = set(_notes(run.execution.entries[entry.key]).notices)
            facts = [notice.fact for step, notice in run.steps(requests.NotifyStep) if step.key in carried]
            prompt = prompts.turn(run.id, entry, request, facts, channels.conclaves_of(run, request.agent))
            await self._keep_delivering(entry, agent, prompt, Part(runs.TURN_PART), *self._prompt_parts(request))

    async def ask(self, entry: JournalEntry, request: requests.AskStep) -> NoReturn:
        text = prompts.ask(entry, request, self._short_id(entry))
        await self._keep_delivering(entry, self._agents.get(request.agent), text, *self._prompt_parts(request))

    async def escalate(self, entry: JournalEntry, request: requests.CheckpointStep) -> None:
        if agent := self._addressee(entry):
            with contextlib.suppress(Fault):
                await self._keep_delivering(entry, agent, prompts.escalation(entry, request, self._short_id(entry)))
        await asyncio.Event().wait()  # with that agent or without, a person can answer

    async def withdraw(self, entry: JournalEntry) -> None:
        """Keeps a step that ended without its agent from being shown to it later."""
        agent = self._addressee(entry)
        if agent and not agent.down and (entry.key in self._sending or _notes(entry).sent_to):
            withdrawal = control.Withdrawal(message=self._message_id(entry, self._reader(entry, agent)))
            with contextlib.suppress(CotalError):  # the message expires with the step's deadline in any case
                await self._run.client.call(control.WITHDRAW, withdrawal, instance=agent.launched.id)

    async def accept_yield(self, caller: directory.Principal, word: runs.Yield) -> None:
        run = self._run
        theirs = (step for step, _ in reversed(run.steps(requests.TurnStep)) if self._is_for(step, caller))
        entry = next((entry for entry in theirs if self._message_id(entry, caller.id) == word.turn), None)
        if entry is None:
            raise CotalError(f"{run.id} has no turn {quote(word.turn)} for you.", "not-found")
        self._check_open(entry)
        result: dict[str, Any] = {"status": word.status, "closingWords": word.closing_words, "at": now_ms()}
        result |= {"note": word.note} if word.note else {}
        if word.status == "handoff":
            try:
                result["to"] = self._handoff(entry, word.to or "")
            except Fault as fault:
                await run.conclude(entry.key, error=fault.failure())
                raise CotalError(f"{fault} The step has failed.", "failed-precondition", "executed") from None
        await run.conclude(entry.key, result)

    async def accept_reply(self, caller: directory.Principal, reply: runs.OwnAnswer) -> None:
        """Takes an agent's answer to a question that it knows only by its short id."""
        run = self._run
        theirs = [entry for entry in run.stored.values() if is_askable(entry) and self._is_for(entry, caller)]
        meant = next((entry for entry in reversed(theirs) if self._short_id(entry) == reply.id), None)
        if meant is None:
            open_ids = ", ".join(self._short_id(entry) for entry in theirs if entry.status == "pending")
            fix = f"the open ones are {open_ids}" if open_ids else "nothing is open"
            raise CotalError(f"You were asked no question with the id {quote(reply.id)}: {fix}.", "not-found")
        await self.accept_answer(caller, runs.StepAnswer(run.id, step_key=meant.key, value=reply.value))

    async def accept_answer(self, caller: directory.Principal, answer: runs.StepAnswer) -> None:
        run = self._run
        entry = run.stored.get(answer.step_key)
        if not (caller.rights.can("run") or (entry and self._is_for(entry, caller))):
            raise CotalError("Without the run capability you can answer only what you were asked.", "permission-denied")
        if entry is None or not is_askable(entry):
            open_keys = [key for key, entry in run.stored.items() if is_question(entry)]
            fix = f"the open ones are {', '.join(open_keys[:10])}" if open_keys else "nothing is open"
            raise CotalError(f"{run.id} has no question {quote(answer.step_key, 200)}: {fix}.", "not-found")
        self._check_open(entry)
        value = None if answer.value is msgspec.UNSET else answer.value
        size = len(msgspec.json.encode([entry, value, answer.artifact])) + _ENTRY_ROOM
        if reason := "it is too large" if size > limits.ENTRY_BYTES else json_problem([value]):
            raise CotalError(f"The answer was not taken, because {reason}: pass a file's path.", "resource-exhausted")
        if isinstance(entry.request, requests.CheckpointStep):
            given = {"value": answer.value, "artifact": answer.artifact or msgspec.UNSET}
            value = {"status": "resolved", "by": caller.name} | {
                k: v for k, v in given.items() if v is not msgspec.UNSET
            }
        elif (
            isinstance(ask := entry.request, requests.AskStep)
            and not entry.hold
            and (reason := rules.schema_mismatch(ask.schema, value))
        ):
            await self._refuse(entry, ask.attempts if self._is_for(entry, caller) else None, reason)
        await run.conclude(entry.key, value)

    async def _refuse(self, entry: JournalEntry, attempts: int | None, reason: str) -> NoReturn:
        refusal = f"The answer does not fit, and was not taken: {reason}."
        if attempts is None:
            raise CotalError(refusal)
        misfits = _notes(self._run.execution.entries[entry.key]).misfits + 1
        if misfits >= attempts:
            await self._run.conclude(entry.key, error=entry.out_of_attempts(reason))
            raise CotalError(f"{refusal} That was the last attempt.", "failed-precondition", "executed")
        await self._note(entry, misfits=misfits)
        raise CotalError(f"{refusal} Try again: that was attempt {misfits} of {attempts}.")

    def _check_open(self, entry: JournalEntry) -> None:
        if self._run.is_open(entry.key):
            return
        entry, now = self._run.execution.entries[entry.key], now_ms()
        if entry.deadline_at and (entry.ended_at or now) >= entry.deadline_at:
            late = time_since(entry.deadline_at, now)
            raise CotalError(f"{entry.key} is closed: its deadline passed {late} ago.", "expired")
        how = "was cancelled" if entry.status == "cancelled" or self._run.head.cancelling else "is settled already"
        raise CotalError(f"{entry.key} {how}, and stays as it is.", "conflict")

    def _addressee(self, entry: JournalEntry) -> RunAgent | None:
        match entry.request:
            case requests.TurnStep(agent=handle) | requests.AskStep(agent=handle):
                return self._agents.by_handle.get(handle)
            case requests.CheckpointStep(to=str(name)) if entry.attempt:
                return self._agents.named(name)
        return None

    def _is_for(self, entry: JournalEntry, caller: directory.Principal) -> bool:
        agent = self._addressee(entry)
        return agent is not None and agent.launched.id == caller.id

    def _message_id(self, entry: JournalEntry, reader: str) -> str:
        return digest(entry.request_id(self._run.id) + reader, 16)

    def _short_id(self, entry: JournalEntry) -> str:
        return digest(entry.request_id(self._run.id), 6)

    def _prompt_parts(self, request: requests.TurnStep | requests.AskStep) -> list[Part]:
        """Marks a prompt as the user's word if the user started the run. An input is never that."""
        parts = [Part(runs.USER_PART)] if request.prompt and speaks_for_user(self._run.head.starter.id) else []
        if (given := request.input) is not None:
            parts.append(Part(BACKGROUND, (given if isinstance(given, str) else as_json(given)) or "(empty)"))
        return parts

    def _reader(self, entry: JournalEntry, agent: RunAgent) -> str:
        """Names who must get a step once. A turn waits on the broker, but a question is lost with its conversation."""
        notes = agent.launched
        once = isinstance(entry.request, requests.TurnStep) or entry.once or not notes.fresh_starts
        return notes.id if once else f"{notes.id} {notes.fresh_starts}"

    async def _note(self, entry: JournalEntry, **changes: Any) -> None:
        notes = _notes(self._run.execution.entries[entry.key])
        await self._run.annotate(entry.key, msgspec.structs.replace(notes, **changes))

    async def _keep_delivering(self, entry: JournalEntry, agent: RunAgent, text: str, *marks: Part) -> NoReturn:
        """Delivers a step once to each reader that stands behind the handle."""
        sent_to = _notes(entry).sent_to
        self._sending.add(entry.key)
        while True:
            await agent.until(lambda: agent.down or self._reader(entry, agent) != sent_to)  # noqa: B023
            if agent.down:
                raise Fault("L4002", f"{agent.launched.name} is down, so {entry.key} cannot end.", "agent-down")
            sent_to, reader = self._reader(entry, agent), agent.launched.id
            parts = (Part("text", text), *marks)
            try:
                await self._principal.send(reader, self._message_id(entry, sent_to), parts, entry.deadline_at)
            except CotalError as error:
                if error.code != "not-found":  # if it is, the agent has just ended, and its watcher will say so
                    raise
            await self._note(entry, sent_to=sent_to)

    def _unread_notices(self, handle: str) -> tuple[str, ...]:
        run = self._run
        left = [step.key for step, to in run.steps(requests.NotifyStep) if step.status == "ok" and handle in to.agents]
        if not left:
            return ()
        gone = run.execution.abandoned()
        for entry, turn in run.steps(requests.TurnStep):
            if entry.external and entry.status != "cancelled" and turn.agent == handle:
                gone.update(entry.external.get("notices", ()))
        return tuple(key for key in left if key not in gone)

    def _check_permits(self, entry: JournalEntry, request: requests.TurnStep, agent: RunAgent) -> None:
        permits, steps = agent.request.permits, self._run.execution.entries
        if permits and permits.turns is not None:
            theirs = [step for step, turn in self._run.steps(requests.TurnStep) if turn.agent == request.agent]
            taken = [e.key for e in theirs if not (e.error and e.error.code == "L4001")]
            if taken.index(entry.key) >= permits.turns:
                raise Fault("L4001", f"{agent.launched.name} has had its {permits.turns} turns.", "permit-turns")
        if permits and permits.wall_clock is not None:
            over = (entry.deadline_at or 0) - (steps[agent.key].ended_at or 0) - permits.wall_clock
            if over > 0:
                cause = f"This turn's deadline is {age(over / 1000)} past the wallClock of {agent.launched.name}"
                raise Fault("L4001", f"{cause}: give the turn a shorter one.", "permit-wall-clock")

    def _handoff(self, entry: JournalEntry, name: str) -> dict[str, str]:
        giver, taker = self._addressee(entry), self._agents.named(name)
        if taker is None:
            raise Fault("L4005", f"The turn was handed to {quote(name)}, whom this run did not spawn.", "handoff")
        if giver and giver.fields.get("worktree") != taker.fields.get("worktree"):
            raise Fault("L4004", f"The turn was handed to {quote(name)}, who is in another worktree.", "handoff")
        return taker.fields
