"""The board under events in any order, with crashes of workers and of the daemon among them."""

import contextlib
from collections import Counter
from typing import get_args

import msgspec
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule
from msgspec.structs import replace

from cotal.features.receipts.contract import ENDED_TURN, Mark
from cotal.features.tasks.board import Board
from cotal.features.tasks.contract import NewTask, Plan, TaskChange
from cotal.features.tasks.guard import Guard
from cotal.features.tasks.requests import TaskRequests
from cotal.features.tasks.states import STATES, TRANSITIONS, Stage, TaskRecord
from cotal.features.tasks.store import TaskStore
from cotal.features.tasks.team import TeamState
from cotal.inbox.answers import AnswerTracker
from cotal.wire import answers
from cotal.wire.directory import Principal
from cotal.wire.errors import CotalError
from cotal.wire.messages import Draft, Message, Part
from cotal.wire.names import OPERATOR_ID, REGISTRY_ID
from cotal.wire.presence import Card, Presence
from cotal.wire.rights import OPERATOR_RIGHTS

AGENTS = ["local.lead_1", "local.ann_1", "local.bob_1"]
agents = st.sampled_from(AGENTS)
targets = st.sampled_from([*AGENTS[1:], "@builder"])
numbers = st.integers(1, 6).map("T{}".format)
HOUR = 3_600_000


class Mesh(RuleBasedStateMachine):
    """Each agent has the connector's real answer tracker. The broker's streams and queues are lists."""

    def __init__(self):
        super().__init__()
        self.peers = {id: Principal(id=id, name=id[6:-2], key="k", role="builder") for id in AGENTS}
        self.peers[AGENTS[0]] = replace(self.peers[AGENTS[0]], role=None)
        self.peers[OPERATOR_ID] = Principal(id=OPERATOR_ID, name="operator", rights=OPERATOR_RIGHTS, key="k")
        self.peers[REGISTRY_ID] = Principal(id=REGISTRY_ID, name="cotal", kind="service")
        self.now = HOUR
        self.status = dict.fromkeys(AGENTS, ("idle", self.now))
        self.trackers = {id: AnswerTracker() for id in AGENTS}
        self.disk, self.archive, self.receipts, self.queued = {}, [], [], []
        self.unwritten = {id: [] for id in AGENTS}
        self.results = Counter()
        self.start_daemon()

    # The daemon

    def start_daemon(self):
        """It reads all mail and receipts again, as after a crash before it had stored its position."""
        self.store = TaskStore(msgspec.json.decode(data, type=TaskRecord) for data in self.disk.values())
        self.team = TeamState(self.peers, {peer.name: peer for peer in self.peers.values()})
        self.board = Board(self.store, self.team)
        self.guard = Guard(self.board)
        self.requests = TaskRequests(self.board, self.guard)
        self.read_mail = self.read_receipts = 0

    def catch_up(self):
        for id, (status, since) in self.status.items():
            card = Card(id, id, "agent")
            self.team.presences[id] = Presence(
                card=card,
                status=status,
                ts=since if status == "offline" else self.now,
                status_since=since,
                active_at=self.now,
                wakeable=True,
            )
        self.team.set_time(self.now)
        for seq, message in enumerate(self.archive[self.read_mail :], self.read_mail + 1):
            self.board.stored(message, seq)
        for place, (reader, mark) in enumerate(self.receipts[self.read_receipts :], self.read_receipts + 1):
            self.board.marked(reader, mark, place) if mark else self.board.restarted(reader, place)
        self.read_mail, self.read_receipts = len(self.archive), len(self.receipts)

    def save(self):
        self.disk |= {task.number: msgspec.json.encode(task) for task in self.store.unsaved}
        self.store.unsaved.clear()

    def send_letters(self):
        for task in self.store.with_letters:
            for letter in task.letters:
                if letter.kind != "withdrawal":
                    self.post(self.board.letters.message(task, letter))
                    continue
                self.queued = [m for m in self.queued if (m.id, m.sender.id) != (letter.id, letter.sender)]
                for reader in self.team.members(letter.to):
                    self.trackers[reader.entry.id].forget(letter.sender, letter.id)
            task.letters = ()
            self.store.unsaved[task] = None
        self.store.with_letters.clear()

    @rule(crash=st.sampled_from([None, None, None, "before saving", "before sending", "after sending"]))
    def daemon_looks(self, crash=None):
        self.catch_up()
        self.guard.review()
        for step, moment in (
            (self.save, "before saving"),
            (self.send_letters, "before sending"),
            (self.save, "after sending"),
        ):
            if crash == moment:
                return self.start_daemon()
            step()
        return None

    def command(self, work):
        self.daemon_looks()
        with contextlib.suppress(CotalError):
            try:
                work()
            except CotalError:
                assert not (self.store.unsaved or self.store.with_letters)
                raise
        self.daemon_looks()

    def post(self, message):
        if not any((m.id, m.sender, m.target) == (message.id, message.sender, message.target) for m in self.archive):
            self.archive.append(message)
            self.queued.append(message)

    # Its users

    @rule(
        by=st.sampled_from([*AGENTS, OPERATOR_ID]),
        to=targets | st.none(),
        after=st.lists(numbers, max_size=2),
        batch=st.booleans(),
    )
    def task_is_added(self, by, to, after, batch):
        plan = Plan(tasks=(NewTask(text="Do it", to=to, after=tuple(after)),), batch=batch)
        self.command(lambda: self.requests.add(self.peers[by], plan))

    @rule(
        by=st.sampled_from([*AGENTS, OPERATOR_ID]),
        verb=st.sampled_from(["done", "done", "block", "reassign", "cancel"]),
        id=numbers | st.none(),
        to=targets,
    )
    def task_is_changed(self, by, verb, id, to):
        self.command(lambda: self.requests.change(self.peers[by], TaskChange(verb=verb, id=id, text="So", to=to)))

    @rule(by=agents, to=agents, text=st.sampled_from(["Finished", "Which one?", "On it"]), request=st.booleans())
    def agent_writes(self, by, to, text, request):
        if self.status[by][0] != "working" or by == to:
            return
        tracker, draft, id = self.trackers[by], Draft("dm", to, text, wants_reply=request), f"m{len(self.archive)}"
        reply_to, context = answers.link(draft, to, waiting := tracker.unanswered(to))
        reader = "model" if tracker.has_worked else "model_before_work"
        kinds = (answers.interim(draft, replace(m, reader=reader)) for m in waiting if m.request and m.id == reply_to)
        message = Message(id=id, sender=self.peers[by].sender, parts=(Part("text", text),), to=to, wants_reply=request)
        message = replace(message, reply_to=reply_to, context_id=id if request else context, interim=next(kinds, None))
        self.post(message)
        self.unwritten[by] += tracker.sent(message)

    @rule(agent=agents)
    def agent_reads(self, agent):
        if self.status[agent][0] == "offline":
            return
        addresses = self.team.addresses(agent) if self.status[agent][0] == "idle" else (agent,)
        self.status[agent] = ("working", self.now)
        for message in [m for m in self.queued if m.target in addresses]:
            self.queued.remove(message)
            self.unwritten[agent] += [
                *self.trackers[agent].shown(message),
                Mark(id=message.id, sender=message.sender.id, state="shown"),
            ]
        self.receipts_are_written(agent)

    @rule(agent=agents)
    def agent_works(self, agent):
        if self.status[agent][0] == "working":
            self.unwritten[agent] += self.trackers[agent].worked()

    @rule(agent=agents, cause=st.sampled_from([ENDED_TURN, "turn failed: 500"]))
    def turn_ends(self, agent, cause=ENDED_TURN):
        if self.status[agent][0] in ("working", "waiting"):
            self.status[agent] = ("idle", self.now)
            self.unwritten[agent] += self.trackers[agent].turn_over(cause, "Words" if cause == ENDED_TURN else "")

    @rule(agent=agents)
    def dialog_opens(self, agent):
        if self.status[agent][0] == "working":
            self.status[agent] = ("waiting", self.now)

    @rule(agent=agents)
    def receipts_are_written(self, agent):
        self.receipts += [(agent, mark) for mark in self.unwritten[agent]]
        self.unwritten[agent] = []

    @rule(agent=agents, comes_back=st.booleans())
    def agent_is_killed(self, agent, comes_back):
        self.trackers[agent], self.unwritten[agent] = AnswerTracker(), []
        self.status[agent] = ("idle" if comes_back else "offline", self.now)
        if comes_back:
            self.receipts.append((agent, None))
            self.daemon_looks()
            for owed in self.requests.agenda(self.peers[agent]).owed:
                self.trackers[agent].recalled(owed)

    @rule(seconds=st.sampled_from([1, 5, 90]))
    def time_passes(self, seconds):
        self.now += seconds * 1000

    # What must hold

    @invariant()
    def every_open_task_is_the_move_of_somebody_or_of_an_open_task(self):
        for task in self.store.by_number.values():
            move = self.guard.move(task)
            assert (move is not None) == task.is_open
            if move and move.party == "task":
                assert self.store.find(move.who).is_open
            if task.stage in ("sent", "active", "replied", "delegated"):
                assert not any(earlier.is_open for earlier in self.store.before(task) if not earlier.origin)

    @invariant()
    def a_planned_task_has_one_request_on_its_way_and_one_result(self):
        if not self.store.with_letters:
            assert set(Counter(m.task for m in self.queued if m.task and m.wants_reply).values()) <= {1}
        results = Counter(
            m.task for m in self.archive if m.task and m.reply_to and m.sender.id in AGENTS and not m.interim
        )
        assert set(results.values()) <= {1}

    def teardown(self):
        """Once no agent does anything more, the operator has been told of open work, and all of it leads there."""
        for _ in range(20):
            for agent in AGENTS:
                self.agent_reads(agent) if self.status[agent][0] != "waiting" else None
                self.turn_ends(agent) if self.status[agent][0] != "waiting" else None
                self.receipts_are_written(agent)
            self.daemon_looks()
            self.now += HOUR
            self.daemon_looks()
        told = {m.task for m in self.archive if m.to == OPERATOR_ID}
        for task in self.store.by_number.values():
            move = self.guard.move(task)
            if move and move.party == "operator":
                assert told or task.requester == OPERATOR_ID or "approval" in move.why
            elif move and task.stage not in ("waiting", "ready"):
                assert task.stage == "sent" or (task.stage == "delegated" and self.board.subtasks(task)) or task.trouble
        if any(task.is_open for task in self.store.by_number.values()):
            moves = [self.guard.move(task) for task in self.store.by_number.values()]
            assert any(move and move.party == "operator" for move in moves)


TestMesh = Mesh.TestCase
TestMesh.settings = settings(max_examples=150, stateful_step_count=40)


def test_every_stage_has_a_row_and_every_open_one_can_be_closed_cancelled_or_reassigned():
    assert set(TRANSITIONS) == set(STATES) == set(get_args(Stage))
    for stage, row in TRANSITIONS.items():
        assert STATES[stage] in ("done", "cancelled") or {"finish", "cancel", "reassign"} <= set(row)


def test_only_a_question_or_a_bare_acknowledgement_keeps_a_request_open():
    request = answers.OpenMessage(id="a", sender=Principal(id="a", name="a").sender, gist="", reader="model")
    for kind, texts in {
        "question": ["Which one?", "CSV or JSON? Either is easy.", "どれですか？"],
        "acknowledgement": ["On it!", "ok, will do", "Sure, I'll take a look.", "Working on it now"],
        None: ["Done", "ok", "Yes", "Got it: 8080", "See https://example.test/?a=1", "It is `a ? b : c` now."],
    }.items():
        assert [answers.interim(Draft("dm", "a", text), request) for text in texts] == [kind] * len(texts)
