import zlib

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from cotal.lang.checker import check
from cotal.lang.errors import ProgramFailure
from cotal.lang.execution import Execution
from cotal.lang.journal import (
    LANGUAGE_VERSION,
    Finished,
    JournalEntry,
    Logged,
    Perform,
    Pins,
    StepOutcome,
    StoreEntry,
    Withdraw,
)

PINS = Pins("run-1", "run-1", "", 0, LANGUAGE_VERSION)


class Host:
    """Ends each effect in a way, and after a time, that depend on its key alone."""

    def __init__(self, source, journal=(), now=0):
        self.journal, self.performed, self.withdrawn, self.log = list(journal), [], set(), []
        stored = [msgspec.json.decode(data, type=JournalEntry) for _, data in journal]
        self.execution = execution = Execution(check(source).tree, PINS, now, stored)
        for entry in execution.unsettled():
            self.settle(entry)
        self.finished = None
        while not self.finished:
            for output in execution.advance(execution.next_wake()):
                self.act(output)

    def act(self, output):
        match output:
            case StoreEntry(entry):
                self.journal.append((self.execution.now, msgspec.json.encode(entry)))
            case Perform(entry):
                self.performed.append((entry.key, entry.attempt))
                self.settle(entry)
            case Withdraw(entries):
                self.withdrawn |= {entry.key for entry in entries}
            case Logged(scope="", values=values):
                self.log.append(values)
            case Finished():
                self.finished = output

    def settle(self, entry):
        dice = zlib.crc32(f"{entry.key}{entry.attempt}".encode())
        at = (entry.deadline_at - 3_000 if entry.attempt else entry.started_at) + 1_000 * (dice % 3 + 1)
        if entry.kind == "conclave":
            self.execution.settle(entry.key, StepOutcome(entry.started_at + 1_000, {"channel": "room"}))
        elif dice % 7 == 0 and entry.kind != "sleep":
            self.execution.settle(entry.key, StepOutcome(at, error=ProgramFailure("L4002", "down")))
        elif entry.kind == "turn" or (entry.kind == "checkpoint" and dice % 2):
            self.execution.settle(entry.key, StepOutcome(at, {"status": "resolved", "value": dice}))


LEAVES = st.sampled_from(
    [
        "await sleep('1s')",
        "await sleep('2s')",
        "await turn({ agent: 'a' }, { name: 'work' })",
        "await checkpoint('go', 'Go?', { timeout: '3s', onExpiry: 'escalate' })",
        "await checkpoint('go', 'Go?', { timeout: '3s' })",
        "[now(), random(), undefined]",
        "await (async () => { throw { at: now() } })()",
    ]
)
FORMS = st.sampled_from(
    [
        "[X, Y, now()]",
        "await parallel({ a: async () => X, b: async () => Y })",
        "await race({ a: async () => X, b: async () => Y })",
        "await race({ a: async () => [X, X], b: async () => Y, c: () => sleep('3s') })",
        "await fanOut([1, 2], async (n) => n > 1 ? X : Y, { name: 'each', key: (n) => n })",
        "await conclave([], async (room) => [room, X], { name: 'room' })",
        "await waitUntil(async () => { X; return pick([1, null]) }, { name: 'w', every: '1s', deadline: '6s' })",
        "await (async () => { try { return X } catch (e) { return [e, Y] } })()",
    ]
)


def combine(form, x, y):
    return form.replace("X", "\0").replace("Y", y).replace("\0", x)


EXPRESSIONS = st.recursive(LEAVES, lambda inner: st.builds(combine, FORMS, inner, inner), max_leaves=8)


@settings(max_examples=60)
@given(st.lists(EXPRESSIONS, min_size=2, max_size=3))
def test_cutting_the_journal_anywhere_and_resuming_gives_the_same_run(expressions):
    source = "".join(f"try {{ log({each}) }} catch (e) {{ log(e) }}; log(now(), random());" for each in expressions)
    whole = Host(source)
    for cut in range(1, len(whole.journal) + 1):
        kept = whole.journal[:cut]
        resumed = Host(source, kept, now=kept[-1][0])
        assert (resumed.log, resumed.finished) == (whole.log, whole.finished)
        assert dict(resumed.execution.entries) == dict(whole.execution.entries)
        begun = {
            (entry.key, entry.attempt) for _, data in kept for entry in [msgspec.json.decode(data, type=JournalEntry)]
        }
        assert not begun.intersection(resumed.performed)


def test_a_changed_step_stops_the_run_and_writes_nothing():
    journal = Host("await sleep('1s')").journal
    resumed = Host("try { await sleep('2s') } catch { } finally { log(1) }", journal)
    assert (resumed.finished.failure.code, resumed.journal, resumed.log) == ("L5001", journal, [])


def test_a_clean_up_cut_short_is_done_again():
    source = "await race({ a: () => sleep('1s'), b: () => sleep('2s') })"
    assert Host(source, Host(source).journal[:-1]).withdrawn == {"/race#0/b:b/sleep#0"}


def test_an_open_ask_inside_once_is_held_and_not_put_again():
    source = "await once(() => ask({ agent: 'a' }, { name: 'charge', schema: {} }), { name: 'bill' })"
    resumed = Host(source, Host(source).journal[:2])
    assert (resumed.finished.failure.code, resumed.performed) == ("L4027", [])
