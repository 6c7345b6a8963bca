"""Taking a failed run back to a step, and replaying what the first release stored."""

import json
from pathlib import Path

import msgspec
import pytest

from cotal.lang.checker import check
from cotal.lang.errors import ProgramFailure
from cotal.lang.execution import Execution
from cotal.lang.journal import LANGUAGE_VERSION, Finished, JournalEntry, Logged, Perform, Pins, StepOutcome
from cotal.lang.retry import failed_step, rewind

PINS = Pins("run-1", "run-1", "", 0, LANGUAGE_VERSION, {})
STEP = "const step = async (name) => await exec(['true'], { name })\n"


def drive(source, entries=(), *, broken=()):
    """Returns the entries, the failure and the names of the steps performed. `slow` outlasts a broken step."""
    execution, performed = Execution(check(STEP + source).tree, PINS, 0, entries, retries=int(bool(entries))), []
    while True:
        for output in execution.advance(execution.next_wake()):
            if isinstance(output, Finished):
                return dict(execution.entries), output.failure, performed
            if isinstance(output, Perform):
                entry = output.entry
                performed.append(entry.name)
                error = ProgramFailure("L4000", f"{entry.key} broke.") if entry.name in broken else None
                at = execution.now + (100 if entry.name == "slow" else 10 if error else 1)
                if entry.kind == "exec":
                    execution.settle(entry.key, StepOutcome(at, None, error))


@pytest.mark.parametrize(
    ("source", "again"),
    [
        ("await step('a'); await step('bad'); await step('z')", ["bad", "z"]),
        ("try { await step('bad') } catch (e) { await step('tidy'); throw e }", ["bad"]),
        ("try { await step('bad') } catch { throw 'another' }", ["bad"]),
        ("try { await step('bad') } catch { } await step('a'); await step('bad')", ["bad"]),
        (
            """await parallel({ a: () => step('a'), b: async () => { await step('b'); await step('bad') },
              c: () => parallel({ d: () => step('d'), e: () => step('slow') }) }); await step('z')""",
            ["bad", "slow", "z"],
        ),
        (
            """await parallel({ a: async () => { await race({ a: () => step('a'), b: () => step('slow') })
              await sleep('1h', { name: 'nap' }) }, b: () => step('bad') })""",
            ["bad", "nap"],
        ),
        ("await waitUntil(async () => [await step('bad')], { name: 'w', every: '1s', deadline: '1m' })", ["bad"]),
    ],
)
def test_a_retry_performs_the_failed_step_and_what_it_cut_short_and_nothing_else(source, again):
    entries, failure, _ = drive(source, broken=["bad"])
    step = failed_step(entries, failure.message)
    after, failure, performed = drive(source, [*rewind(entries, step, 1_000).values()])
    assert (failure, sorted(performed)) == (None, again)
    assert not [entry for entry in after.values() if entry.status == "pending"]


def test_a_step_that_is_retried_is_new_work_to_the_host():
    source = "await step('a'); await step('bad')"
    entries, _, _ = drive(source, broken=["bad"])
    after, _, _ = drive(source, [*rewind(entries, "/exec:bad#0", 0).values()])
    assert [after[key].request_id("r") == entries[key].request_id("r") for key in entries] == [True, False]


def test_an_expired_checkpoint_is_the_failed_step_and_a_programs_own_error_is_none():
    entries, failure, _ = drive("await parallel({ a: () => checkpoint('go', '?') })")
    assert failed_step(entries, failure.message) == "/parallel#0/b:a/checkpoint:go#0"
    source = "await parallel({ a: async () => { await step('a'); assert(GOOD) }, b: () => step('slow') })"
    entries, failure, _ = drive(source.replace("GOOD", "false"))
    assert failed_step(entries, failure.message) is None
    assert drive(source.replace("GOOD", "true"), [*rewind(entries, None, 0).values()])[1:] == (None, ["slow"])


def test_a_journal_of_the_first_release_replays_unchanged():
    """Cotal 0.1.0 wrote the file, with every kind of step that it had."""
    stored = json.loads(Path(__file__).with_name("journal-0.1.0.json").read_text())
    entries = msgspec.convert(stored["entries"], list[JournalEntry])
    assert [entry.request_id("sim") for entry in entries] == stored["requestIds"]
    pins, outputs = msgspec.convert(stored["pins"], Pins), []
    # Its scopes are opened again, so that the steps inside them are replayed too.
    inner = [
        msgspec.structs.replace(entry, status="pending") if entry.kind in ("parallel", "fanOut", "conclave") else entry
        for entry in entries
    ]
    execution = Execution(check(stored["source"]).tree, pins, 0, inner)
    while Finished(None) not in outputs:
        outputs += execution.advance(execution.next_wake())
    assert not [output for output in outputs if isinstance(output, Perform)]
    assert [output.values for output in outputs if isinstance(output, Logged)] == stored["log"]
    assert json.loads(msgspec.json.encode([*execution.entries.values()])) == stored["entries"]
