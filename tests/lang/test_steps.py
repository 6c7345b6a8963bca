"""Effects and scopes, in the simulator."""

import pytest

from cotal.lang.errors import Fault
from tests.lang.running import code, logged, report

AGENT = 'const a = await spawn("a");\n'
DONE = {"status": "done"}
MINUTE = 60_000


def steps(done):
    return {row.step: row.status for row in done.effects}


def test_steps_are_keyed_by_kind_name_and_branch():
    done = report(
        AGENT
        + """for (const i of range(2)) { await turn(a, { name: "draft" }) }
        await fanOut([{ id: "intro" }], async () => { await sleep("1m"); await sleep("1m") }, { name: "pages" })
        log(await spawn("a", { worktree: "w" }), now())""",
        turns={"draft": [DONE, DONE, DONE], "never": DONE},
    )
    pages = "/fanOut:pages#0"
    assert list(steps(done)) == [
        *("/spawn:a#0", "/turn:draft#0", "/turn:draft#1", pages),
        *(f"{pages}/b:intro/sleep#0", f"{pages}/b:intro/sleep#1", "/spawn:a#1"),
    ]
    handle = {"agent": "sim.a-2", "persona": "a", "worktree": "w", "path": "/sim/w", "branch": "cotal/w"}
    assert done.log[0].values == [handle, 12 * MINUTE]
    assert (done.elapsed_ms, done.unused_script) == (12 * MINUTE, ["turns.draft", "turns.never"])


def test_a_result_is_never_invented():
    with pytest.raises(Fault, match="no result for /turn:b#1"):
        report(AGENT + "while (true) { try { await turn(a, { name: 'b' }) } catch { } }", turns={"b": [DONE]})


def test_a_race_goes_to_the_smallest_clock_then_to_the_first_written():
    race = "log(await race({ a: async () => { await sleep('%s'); await sleep('1m') }, b: () => sleep('2m') }), now())"
    assert logged(race % "1m") == [{"index": "a", "value": "undefined"}, 2 * MINUTE]
    assert logged(race % "61s") == [{"index": "b", "value": None}, 2 * MINUTE]


def test_a_cancelled_branch_runs_no_catch_and_no_finally():
    done = report(
        """try { await parallel({
          slow: async () => { try { await race({ x: () => sleep("1h") }) } catch { log("no") } finally { log("no") } },
          bad: async () => { await sleep("1m"); throw { why: [undefined] } },
        }) } catch (e) { log(e.why[0] === undefined, now()) }"""
    )
    assert [line.values for line in done.log] == [[True, MINUTE]]
    assert steps(done) == {
        "/parallel#0": "failed",
        "/parallel#0/b:slow/race#0": "cancelled",
        "/parallel#0/b:slow/race#0/b:x/sleep#0": "cancelled",
        "/parallel#0/b:bad/sleep#0": "ok",
    }


@pytest.mark.parametrize(
    ("expected", "source"),
    [
        ("L2032", "const xs = []; const add = (to) => to.push(1); await parallel({ a: () => add(xs) })"),
        ("L2032", "let n = 0; function bump() { n++ } await conclave([], () => bump(), { name: 'a' })"),
        ("L2031", "const r = await parallel({ a: () => [] }); r.a.push(1)"),
        ("L3021", "await fanOut(range(2), () => 1, { name: 'a' })"),
        ("L3024", "await fanOut([1, 1], () => 1, { name: 'a', key: (n) => n })"),
        ("L3025", "await sleep('1s', { name: 'a' + '/' })"),
        ("L4000", "await parallel({ a: () => log })"),
        ("L4012", "await race({ a: () => assert(false), b: () => sleep('1s') })"),
        ("L4023", "await waitUntil(() => sleep('1h'), { name: 'a', every: '1s', deadline: '1m' })"),
        ("L4024", "await waitUntil(() => 1, { name: 'a', every: '1s', deadline: '1m', terminal: (n) => n })"),
        ("L4028", "async function nap() { await sleep('1s') } await once(() => nap(), { name: 'a' })"),
    ],
)
def test_faults_of_scopes(expected, source):
    assert code(source) == expected


def test_a_checkpoint_fails_proceeds_or_escalates():
    gate = "log(await checkpoint('go', 'Go?', { timeout: '2m', onExpiry: '%s' }))"
    expired = {"status": "expired"}
    assert code(gate % "fail", checkpoints={"go": expired}) == "L4007"
    assert logged(gate % "proceed", checkpoints={"go": expired}) == [expired | {"at": 2 * MINUTE}]
    assert logged(gate % "escalate", checkpoints={"go": expired}) == [expired | {"at": 4 * MINUTE}]
    answer = {"status": "resolved", "value": False, "by": "operator"}
    assert logged(gate % "escalate", checkpoints={"go": [expired, answer]}) == [answer | {"at": 3 * MINUTE}]


def test_an_ask_is_checked_against_its_schema():
    ask = AGENT + "log(await ask(a, { name: 'size', schema: { n: 'number' }, attempts: %d }))"
    answers = {"size": [{"n": True}, {"n": 2, "more": None}]}
    assert code(ask % 1, asks=answers) == "L4006"
    assert logged(ask % 2, asks=answers) == [{"n": 2, "more": None}]


def test_wait_until_probes_on_its_schedule():
    done = report(
        """log(await waitUntil(() => wait(message(channel("ci")), { timeout: "1m" }),
          { name: "green", every: "10m", deadline: "1h" }), now())""",
        events={"wait": [None, "ok"]},
    )
    assert done.log[0].values == ["ok", 12 * MINUTE]
    assert list(steps(done))[1:] == ["/waitUntil:green#0/b:0/wait#0", "/waitUntil:green#0/b:1/wait#0"]


def test_a_scripted_fault_can_be_caught():
    source = (
        AGENT
        + "for (const i of range(2)) { try { await turn(a, { name: 'b' }) } catch (e) { log(i, e.code, e.kind) } }"
    )
    faults = [{"at": "turn:b#1", "kind": "agent-down"}]
    assert logged(source, turns={"b": DONE}, faults=faults) == [1, "L4002", "agent-down"]


def test_a_program_may_use_the_newer_effects_names_for_its_own_variables():
    source = """const exec = (n) => n + 1, land = "sea"
    function addTask(taskClosed) { return taskClosed }
    log(exec(1), land, addTask(3))"""
    assert logged(source) == [2, "sea", 3]


def test_a_command_is_a_list_and_a_shared_tree_is_the_only_place_given():
    assert code('const line = "npm test"; await exec(line)') == "L3051"
    assert code("const none = []; await exec(none)") == "L3051"
    assert code('const a = await spawn("a"), both = { tree: a, worktree: "w" }; await spawn("b", both)') == "L3048"
    source = 'const a = await spawn("a", { worktree: "w" }); log((await spawn("b", { tree: a })).path === a.path)'
    assert logged(source) == [True]
