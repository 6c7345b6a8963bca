import subprocess
import sys

import pytest

from cotal.lang import limits
from cotal.lang.checker import check
from cotal.lang.execution import Execution
from cotal.lang.journal import LANGUAGE_VERSION, Finished, Pins
from cotal.lang.patterns import compile_pattern
from tests.lang.running import code, logged, report

BIG = "const big = 'x'.repeat(4000000);"
TREE = "let t = [1]; for (const i of range(60)) { t = [t, t] };"


@pytest.mark.parametrize(
    ("expected", "source"),
    [
        ("L4013", "while (true) { try { } catch { } finally { } }"),
        ("L4013", "function f() { try { f() } catch { f() } } f()"),
        ("L4013", "async function f() { await parallel({ f }) } await f()"),
        ("L4013", BIG + "const all = []; while (true) { all.push(big.slice(1)) }"),
        ("L4013", BIG + "const other = big.slice(0, -1) + 'y'; while (big !== other) { }"),
        ("L4013", "const all = range(500000); while (true) { all.unshift(all.shift()) }"),
        ("L4013", "const a = []; a.push(a); a.flat(1 / 0)"),
        ("L4016", "let s = 'x'; while (true) { s += s }"),
        ("L4016", "let a = [1]; while (true) { a = [...a, ...a] }"),
        ("L4016", "'x'.repeat(1e15)"),
        ("L4016", "'x'.padStart(1e9)"),
        ("L4016", "range(1e12)"),
        ("L4016", BIG + "big.split('')"),
        ("L4016", BIG + "big.replaceAll('x', big)"),
        ("L4016", BIG + "range(1000).join(big)"),
        ("L4016", TREE + "json.stringify(t)"),
        ("L4016", "json.parse('['.repeat(100000))"),
        ("L3041", "const r = {}; r.r = r; await checkpoint('a', 'b', { schema: r })"),
        ("L5006", "try { await checkpoint('a', 'x'.repeat(2000000)) } catch { }"),
        ("L4009", "while (true) { await sleep('1s') }"),
        ("L4009", "await waitUntil(() => null, { name: 'a', every: '1s', deadline: '1d' })"),
        ("L4016", "message(channel('a'), { matches: '^(a+)+$' })"),
        ("L4016", "message(channel('a'), { matches: '^.{9999}' })"),
        ("L4016", "message(channel('a'), { matches: '^.*a([ab][ab][ab][ab]){1,250}c' })"),
        ("L4016", "message(channel('a'), { matches: '^(a)\\\\1' })"),
        ("L4016", "message(channel('a'), { matches: 'a' })"),
    ],
)
def test_runaway_work_fails_the_run(expected, source):
    assert code(source) == expected


@pytest.mark.parametrize(
    "source",
    [
        "const all = []; for (const i of range(40)) { all.push(BIG + i) }",
        "const all = {}; for (const i of range(40)) { all[BIG + i] = 1 }",
        "function hold(n) { return n ? [BIG + n, hold(n - 1)] : [] } hold(40)",
        "range(40).map((i) => { const mine = BIG + i; return () => mine })",
        "[" + "BIG + 1, " * 40 + "]",
        "await fanOut(range(40), async (i) => [BIG + i, await sleep('1s')], { name: 'all', key: (i) => i })",
    ],
)
def test_memory_is_limited_wherever_the_program_holds_it(source):
    failure = report("const BIG = 'é€'.repeat(1000000);" + source).failure
    assert (failure.code, "64 MiB of memory" in failure.message) == ("L4013", True)


def test_what_a_program_has_let_go_of_or_holds_twice_does_not_count():
    assert logged(
        BIG + "const same = range(100).map(() => big); for (const i of range(40)) { big.slice(i) } log(1)"
    ) == [1]


def test_the_journal_is_limited_too():
    source = "const text = 'x'.repeat(1000000); while (true) { await checkpoint('a', text) }"
    assert "MiB of arguments and results" in report(source, checkpoints={"a": {"status": "resolved"}}).failure.message


def test_deep_recursion_and_deep_nesting_below_the_limits_work():
    assert logged("function f(n) { return n && 1 + f(n - 1) } log(f(9000))") == [9000]
    assert logged("log(" + " + ".join(["1"] * 900) + ")") == [900]


def test_importing_and_checking_leave_the_recursion_limit_alone():
    program = "import sys, cotal.lang.checker as c; c.check('log(1)'); print(sys.getrecursionlimit())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1000\n"


def test_a_check_that_ends_in_one_thread_leaves_a_run_in_another_its_depth():
    program = """
import sys
from cotal.lang.limits import deep_recursion
checking, running = deep_recursion(), deep_recursion()
checking.__enter__()
with running:
    checking.__exit__(None, None, None)
    print(sys.getrecursionlimit())
print(sys.getrecursionlimit())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["6000", "1000"]


def test_computing_comes_in_short_slices():
    pins = Pins("r", "r", "", 0, LANGUAGE_VERSION)
    execution = Execution(check("range(50000).map(abs).join(); for (let i = 0; i < 25000; i++) { }").tree, pins, 0)
    slices = 1
    while execution.advance(0) != [Finished(None)]:
        slices += 1
    assert slices > 100_000 / limits.YIELD_EVERY


def test_a_pattern_that_would_backtrack_for_ever_answers():
    assert not compile_pattern("^" + "a*" * 30 + "b")("a" * 500_000)
    assert compile_pattern(r"^(green|red) \d+$")("green 12")


@pytest.mark.parametrize("pattern", ["^.{256}", r"^\S{1,256}", "^(?:éé){128,}", "^(é|a)+"])
def test_a_pattern_within_the_stated_limits_is_taken(pattern):
    assert compile_pattern(pattern)("é" * 256)
