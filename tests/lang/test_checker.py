import pytest

from cotal.lang.checker import check

AGENT = 'const a = await spawn("a");\n'

ACCEPTED = [
    "log((-2) ** 2)",
    "log(0x" + "f" * 5000 + ")",
    "throw `two\nlines`",
    "const f = () => { return\n}\nf()",
    "const f = () => { return (\n1) }\nlog(f(\n(1)), [\n[1]][0])",
    "const r = { keys: 1, message: 2, if: 3, m() { return 1 } }; log(r.keys, r?.m?.())",
    "f(); function f() { return later }; const later = 1",
    "switch (1) { case 0: case 1: { break } default: if (true) { break } else { throw 1 } }",
    "if (1) { } else if (2) { } else { }",
    "try { } catch { } finally { }",
    "const [, b = 1, ...c] = [1,]; let d; ({ d = b } = { c })",
    "async function f() { return sleep('1s') }\nawait f()",
    "await parallel({ giveUp: () => sleep('1s'), b: async () => { const own = []; own.push(1) } })",
    "await parallel([1, 2].map((n) => () => sleep('1s')))",
    "const name = 'a'; await sleep('1s', { name })",
    "await spawn('doc_writer', { permits: { turns: 1, tokens: 5 }, supervise: { restarts: 1 } })",
    "await spawn({ name: 'x', prompt: 'Be brief.', allowPublish: ['a'] })",
    AGENT + "await turn(a, { name: `build` })",
    AGENT + "await once(() => ask(a, { name: 'a', schema: {} }), { name: 'b' })",
    "await checkpoint('a', 'b', { onExpiry: 'escalate', to: 'kim' })",
    "#!/usr/bin/env cotal\nlog(1)",
    "log(" + "[" * 199 + "]" * 199 + ")",
    "log(" + " + ".join(["1"] * 500) + ")",
]

REFUSED = {
    "L1001": ["class A {}", "log(class {})"],
    "L1002": ["log(this)"],
    "L1003": ["var a = 1; log(a)"],
    "L1004": ["for (const k in {}) {}", "log('a' in {})"],
    "L1005": ["function* f() { yield 1 }", "yield 1"],
    "L1007": ["log(/(a+)+/)"],
    "L1008": [
        *("const a", "break", "log(", "let a; let a", "-1 ** 2", "function f(a) { let a }", "'\0"),
        *("function f() { return\n1 }", "function f() { return // why\n'a' }", "log(1)\n(2)", "const a = 1\n[0].at(0)"),
        *("[" * 201 + "]" * 201, "!" * 100_000 + "1", "1" + "+1" * 5_000, "//" + "é" * 600_000, "let a; await a = 1"),
    ],
    "L1009": ["if (1) log(1)", "if (1) {} else log(1)", "while (0) log(1)", "for (;;);"],
    "L1010": ["switch (1) { case 1: log(1)\ncase 2: break }"],
    "L1011": ["log({ [1]: 2 })"],
    "L1012": ["log([1,,2])"],
    "L1013": ["with ({}) {}"],
    "L1015": ["log({ get a() { return 1 } })"],
    "L1016": ["log(1 instanceof log)"],
    "L1017": ["out: for (;;) { break out }"],
    "L1018": ["log`a`"],
    "L1019": ["new log()"],
    "L1020": ["import a from 'a'", "export const a = 1", "log(import.meta)", "import('a')"],
    "L1021": ["const r = {}; delete r.a", "let a; delete a"],
    "L1022": ["do {} while (0)"],
    "L1023": ["function f() { await sleep('1s') }", "async function f() { return () => await 1 }"],
    "L1024": ["return 1"],
    "L1025": ["log(1 == 1)", "log(1 != 1)"],
    "L1026": ["log((1, 2))"],
    "L1027": ["log(void 0)"],
    "L1028": ["log({}.__proto__)", "log({ __proto__: 1 })", "log({}['__proto__'])"],
    "L1029": ["debugger", "for await (const a of []) {}", "using a = 1"],
    "L1030": ["log(1n)"],
    "L1031": ["", "// nothing\n"],
    "L2001": ["log(nope)", "{ const a = 1 } log(a)", "a = 1", "log(__import__)"],
    "L2002": ["const message = 1", "log((keys) => 1)", "function run() {}", "try {} catch (undefined) {}"],
    "L2003": [
        "const a = 1; a++",
        "function f() {} f = 1",
        "try {} catch (e) { e = 1 }",
        "log = 1",
        "const a = 1; [a] = [2]",
    ],
    "L2004": ["log(a); const a = 1", "const a = a", "for (const a of a) {}"],
    "L2011": ["Promise.all([])"],
    "L2012": ["Math.abs(1)", "log(process)", "eval('1')", "log(Uint8Array)", "function f() { return arguments }"],
    "L2013": ["sleep('1s')", "async function f() {} const p = f()", "await [1].map(() => sleep('1s'))"],
    "L2032": [
        "let n = 0; await parallel({ a: () => { n++ } })",
        "const xs = []; await fanOut([], (x) => xs.push(x), { name: 'a' })",
        "const r = {}; function f() { r.a = 1 } await race({ f })",
    ],
    "L2033": ["await once(() => sleep('1s'), { name: 'a' })"],
    "L2034": ["await sleep(5)", "await sleep('1.5h')", "await checkpoint('a', 'b', { timeout: '1h30m' })"],
    "L3011": ["await sleep('1s', { nmae: 'a' })", "message(channel('a'), { match: '^a' })"],
    "L3012": [AGENT + "await turn(a)", "await checkpoint()"],
    "L3013": [AGENT + "await turn(a, { name: a.persona })", AGENT + "const o = {}; await turn(a, o)"],
    "L3014": [AGENT + "await turn(a, { name: 'Build' })", "await sleep('1s', { name: 'a-' })"],
    "L3022": ["await race({ a: () => spawn('a', { worktree: 'w' }), b: () => spawn('b', { worktree: 'w' }) })"],
    "L3025": ["await race({ 'a/b': () => 1 })"],
    "L3043": [AGENT + "await notify([a], { decision: 'Go', outcome: 'a' })"],
    "L3044": ["await checkpoint('a', 'b', { to: 'kim' })"],
    "L3045": ["await waitUntil(1, { name: 'a', every: '1s', deadline: '1m' })"],
    "L3046": ["await waitUntil(() => 1, { name: 'a', every: '1s' })"],
    "L3047": ["await waitUntil(() => 1, { name: 'a', every: '2m', deadline: '1m' })"],
    "L3048": ["await spawn('a', { cwd: '/tmp' })"],
    "L3049": ["await spawn({ name: 'a' })"],
    "L3050": ["await turn('a', { name: 'a' })"],
    "L5016": ["await participant()"],
}


def short(source):
    return ascii(source[-40:])


@pytest.mark.parametrize("source", ACCEPTED, ids=short)
def test_accepts(source):
    checked = check(source)
    assert checked.tree, checked.problems


@pytest.mark.parametrize(
    ("code", "source"), [(code, s) for code, sources in REFUSED.items() for s in sources], ids=short
)
def test_refuses(code, source):
    checked = check(source)
    assert checked.tree is None
    assert {problem.code for problem in checked.problems} == {code}


def test_reports_every_problem_at_once_with_place_cause_and_fix():
    problems = check('var a = 1\nif (a == 1) {\n  await sleep("soon")\n}\nlog(lenn([]))', "plan.cotal.js").problems
    assert [(p.code, p.where.line, p.where.column) for p in problems] == [
        ("L1003", 1, 1),
        ("L1025", 2, 5),
        ("L2034", 3, 15),
        ("L2001", 5, 5),
    ]
    assert str(problems[2]).splitlines()[:3] == [
        "plan.cotal.js:3:15: error L2034: Not a duration",
        '    await sleep("soon")',
        "                ^",
    ]
    assert problems[2].callee.signature == "sleep(duration, { name? })"
    assert problems[3].fix == "Did you mean `len`?"


@pytest.mark.parametrize(
    ("code", "source"),
    [
        ("L3023", "await race([() => 1])"),
        ("L3021", "await fanOut(['a'], () => 1, { name: 'a' })"),
        ("L4022", AGENT + "await ask(a, { name: 'a', schema: { type: 'object' } })"),
    ],
)
def test_a_warning_does_not_block(code, source):
    checked = check(source)
    assert checked.tree
    assert [(problem.code, problem.severity) for problem in checked.problems] == [(code, "warning")]


def test_a_file_saved_on_windows_is_the_same_program():
    source = "log(`é\nb`)\n\nlog(2)\n"
    assert check("\ufeff" + source.replace("\n", "\r\n")) == check(source)
