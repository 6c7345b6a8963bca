"""What the operator can do from a view, through the same endpoint commands as the command line."""

import asyncio
import contextlib
import re

from cotal.features.approvals import contract as approvals
from cotal.features.landing import contract as landing
from cotal.features.landing.client import follow
from cotal.features.needs.contract import DISMISS, Dismissed
from cotal.features.pause import contract as pause
from cotal.features.pause.client import set_paused
from cotal.features.receipts import contract as receipts
from cotal.features.tasks import contract as tasks
from cotal.features.usage.contract import COMPACT
from cotal.mesh import sending
from cotal.views import rows
from cotal.views.answers import read_answer
from cotal.views.diffs import DiffLine, comment_task
from cotal.views.lookups import Lookups
from cotal.views.needs import Need
from cotal.wire import control, manager, runs
from cotal.wire.answers import NOTHING
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.mentions import find_mentions
from cotal.wire.messages import Draft, Kind, Sent
from cotal.wire.names import MANAGER_ID, name_key
from cotal.wire.terminal import Size
from cotal.wire.text import plural
from cotal.workspace.shared_shells import share_shell

_KINDS: dict[str, Kind] = {"#": "channel", "@": "anycast"}


class Controller(Lookups):
    """Acts for a view. Each action gives a sentence on what it did, or raises CotalError, as for an observer."""

    # Mail

    async def send(self, to: str, text: str, on_screen: tuple[str, ...] = ()) -> str:
        """Sends to a name, a @role, or a #channel, where @name wakes that reader.

        `on_screen` are the ids of the messages that the writer could see as they began to write.
        """
        to = to.strip()
        if (kind := _KINDS.get(to[:1], "dm")) != "channel":
            sent = await sending.send(self._client, Draft(kind, to, text), on_screen)
            await self._having_read((sent.reply_to,) if sent.reply_to else ())
            return self._outcome(to, sent)
        mentions = find_mentions(text, [entry.name for entry in self._watcher.entries.values() if entry.has_mailbox])
        sent = await sending.send(self._client, Draft(kind, to, text, mentions=mentions.names))
        unread = [message for need in self.model.needs if need.place == to for message in need.mail]
        await self._having_read(tuple(message for message in unread if message in on_screen))
        called = f", mentioning {', '.join(mentions.names)}" if mentions.names else ""
        return "\n".join([self._outcome(to + called, sent), *mentions.warnings])

    async def reply(self, to: str, text: str, mail: tuple[str, ...]) -> str:
        """Answers the last of the messages that the writer was shown, and marks those as read."""
        sent = await sending.send(self._client, Draft("dm", to, text, reply_to=mail[-1] if mail else NOTHING))
        await self._having_read(mail)
        return self._outcome(to, sent)

    def _outcome(self, to: str, sent: Sent) -> str:
        """Says that a message was sent, with the send's warnings but none of its numbers and ids."""
        away = any(name_key(who.name) == name_key(to) and who.status == "offline" for who in self.model.team)
        notes = (re.sub(r'\w+ \((".*?")\)', r"\1", note) for note in sent.line.splitlines()[1:])
        return "\n".join([f"Sent to {to}{', who is offline and gets it on coming back' * away}.", *notes])

    async def _having_read(self, mail: tuple[str, ...]) -> None:
        with contextlib.suppress(CotalError):  # it was sent all the same, and the mail stays listed
            if mail:
                await self.mark_read(mail)

    async def mark_read(self, mail: tuple[str, ...]) -> str:
        await self._client.call(receipts.MARK_READ, receipts.ReadMessages(ids=mail))
        self._watcher.mail.refresh(own=True)
        return f"Marked {plural(len(mail), 'message')} as read."

    # Rows of "Needs you"

    def _need(self, key: str) -> Need:
        if (need := self.model.needs.get(key)) is None:
            raise CotalError("That no longer waits for you: it was answered elsewhere, or withdrawn.", "not-found")
        return need

    async def dismiss(self, need: str) -> str:
        await self._client.call(DISMISS, Dismissed(digests=(self._need(need).dismissal,)))
        return "Dismissed."

    async def decide(self, need: str, allow: bool, reason: str = "", answers: tuple[tuple[str, ...], ...] = ()) -> str:
        """Allows or denies the one request in this row: a host's, or an agent's to land."""
        row = self._need(need)
        if row.approval and row.agent:
            decision = approvals.Decision(
                agent=row.agent, approval=row.approval.id, allow=allow, reason=reason, answers=answers
            )
            await self._client.call(approvals.DECIDE, decision)
        elif row.landing and row.manager:
            shell = await share_shell(self._client.link.login.space)
            verdict = landing.LandingDecision(id=row.landing.id, allow=allow, reason=reason, shell=shell)
            await self._managers.call(landing.DECIDE, verdict, row.manager)
        else:
            raise CotalError("That row holds no request to allow or deny.")
        return f"{'Answered' if answers else 'Allowed' if allow else 'Denied'} {row.who}: {row.what}"

    # Worktrees

    async def land(self, tree: str, head: str, squash: bool = False) -> str:
        """Lands the commit whose diff was shown, and waits for the outcome. `tree` is the worktree's key."""
        instance, _, name = tree.partition(" ")
        shell = await share_shell(self._client.link.login.space)
        request = landing.LandRequest(names=(name,), head=head, squash=squash, shell=shell)
        queued = await self._managers.call(landing.LAND, request, instance)
        *_, ended = [step async for step in follow(self._managers, queued.landings, instance)]
        if ended.state != "landed":
            raise CotalError(ended.summary, "failed-precondition")
        return ended.summary + ("" if ended.check else " No check was run.")

    async def remove_tree(self, tree: str) -> str:
        """Removes a worktree, unless it is in use or holds work that is nowhere else."""
        instance, _, name = tree.partition(" ")
        return (await self._managers.call(landing.REMOVE, landing.RemoveRequest(name), instance)).summary

    # Runs

    async def approve(self, run: str, step: str, approved: bool = True) -> str:
        await self._client.call(runs.ANSWER, runs.StepAnswer(run_id=run, step_key=step, value=approved))
        return "Approved." if approved else "Rejected."

    async def answer(self, run: str, step: str, texts: tuple[str, ...]) -> str:
        """Answers a question with what was typed into each field of its form."""
        status = await self._client.call(runs.STATUS, runs.Inspect(run_id=run, limit=1))
        if (question := next((question for question in status.questions if question.step == step), None)) is None:
            raise CotalError("That question is no longer open: it was answered elsewhere, or has expired.", "not-found")
        value = read_answer(question.schema, texts)
        await self._client.call(runs.ANSWER, runs.StepAnswer(run_id=run, step_key=step, value=value))
        return "Answered."

    async def retry(self, run: str) -> str:
        await self._client.call(runs.RETRY, runs.RetryRun(run_id=run))
        return "The run goes on from the step that failed."

    async def cancel(self, run: str) -> str:
        return f"The run is {(await self._client.call(runs.CANCEL, runs.OneRun(run_id=run))).state}."

    # Tasks

    async def add_task(self, to: str, text: str) -> str:
        plan = tasks.Plan(tasks=(tasks.NewTask(text=text, to=to.strip() or None),))
        (task,) = (await self._client.call(tasks.ADD_TASKS, plan)).tasks
        return f"Added the task {task.id}{f' for {task.assignee}' if task.assignee else ''}."

    async def comment(self, to: str, line: DiffLine, text: str) -> str:
        """Gives an agent a comment on a line of its diff, as a task."""
        if not text.strip():
            raise CotalError("The comment is empty: give some text.")
        return await self.add_task(to, comment_task(line, text))

    async def reassign_task(self, task: str, to: str) -> str:
        changed = await self._client.call(tasks.CHANGE_TASK, tasks.TaskChange(verb="reassign", id=task, to=to.strip()))
        return f"{changed.id} is now for {changed.assignee}."

    async def close_task(self, task: str, done: bool, text: str = "") -> str:
        change = tasks.TaskChange(verb="done" if done else "cancel", id=task, text=text)
        return f"{task} is {(await self._client.call(tasks.CHANGE_TASK, change)).state}."

    # Agents

    async def start(self, persona: str, task: str = "", name: str = "", worktree: bool = False, host: str = "") -> str:
        shell = await share_shell(self._client.link.login.space)
        request = manager.SpawnRequest(
            persona=persona.strip() or "default",
            name=name.strip() or None,
            agent=host.strip() or None,
            worktree=worktree,
            shell=shell,
        )
        spawned = await self._managers.call(manager.spawning(request), request, MANAGER_ID)
        if task.strip():
            await sending.send(self._client, Draft("dm", spawned.agent.id, task, wants_reply=True))
        return _launch_outcome("Started", spawned)

    async def resume(self, agent: str) -> str:
        agent, instance = await self._managers.locate(agent)
        request = manager.ResumeRequest(name=agent, shell=await share_shell(self._client.link.login.space))
        return _launch_outcome("Resumed", await self._managers.call(manager.RESUME, request, instance))

    async def resume_all(self) -> str:
        async def outcome(who: rows.Teammate) -> str:
            try:
                return await self.resume(who.key)
            except CotalError as error:
                return f"{who.name} was not resumed. {error}"

        outcomes = await asyncio.gather(*(outcome(who) for who in self.model.team if who.resumable))
        return "\n".join(outcomes) or "There is no agent to resume."

    async def stop(self, agent: str) -> str:
        return f"Stopped {(await self._managers.despawn(agent)).name}."

    async def pause(self, agent: str | None, paused: bool) -> str:
        """Pauses or unpauses one agent, or with None all of them."""
        whom = pause.PauseRequest(names=(agent,)) if agent else pause.PauseRequest(all=True)
        _, summary = await set_paused(self._client, whom, paused=paused)
        return rows.line(summary)

    async def wake(self, agent: str) -> str:
        woken = await self._client.call(control.WAKE, Nothing(), instance=agent)
        return f"Released {plural(woken.released, 'held message')}; {woken.unread:,} unread."

    async def compact(self, agent: str) -> str:
        await self._client.call(COMPACT, Nothing(), instance=agent)
        return "Compacted."

    async def type_keys(self, agent: str, data: bytes) -> None:
        agent, instance = await self._managers.locate(agent)
        await self._managers.call(manager.INPUT, manager.TypeKeys(name=agent, data=data), instance)

    async def resize(self, agent: str, size: Size) -> None:
        agent, instance = await self._managers.locate(agent)
        await self._managers.call(manager.RESIZE, manager.ResizeTerminal(name=agent, size=size), instance)


def _launch_outcome(verb: str, spawned: manager.Spawned) -> str:
    agent = spawned.agent
    if agent.state != "running":
        return f"{agent.name} has not joined yet. {spawned.asking or 'It is still starting.'}"
    return (
        f"{verb} {agent.name}{f' on the branch {agent.branch}' if agent.branch else ''}. {agent.withheld or ''}".strip()
    )
