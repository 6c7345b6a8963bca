"""Where the language departs from JavaScript, and the library that JavaScript lacks."""

import hashlib

import pytest

from tests.lang.running import code, logged, report

FAULTS = {
    "L2004": ["f(); const a = 1; function f() { return a }"],
    "L2031": ["run().id = 1", "const o = { name: 'a' }; await sleep('1s', o); o.name = 'b'", "json.parse = 1"],
    "L3041": [
        "await checkpoint('a', 'b', { schema: { a: undefined } })",
        "await checkpoint('a', 'b', { schema: 0 / 0 })",
    ],
    "L3042": ["await checkpoint('a', 'b', { schema: { f: log } })"],
    "L4010": ["null.a", "const { a } = undefined"],
    "L4011": ["({}).a()"],
    "L4012": ["assert(0, 'no')"],
    "L4014": ["[].sort()", "'a'.constructor", "log.name", "(1).__class__", "const r = {}; r['__pro' + 'to__'] = 1"],
    "L4015": ["for (const a of {}) {}", "[...1]"],
    "L4016": [
        "len({})",
        "log(log)",
        "json.stringify([undefined])",
        "json.parse('{\"__proto__\": 1}')",
        "json.parse('NaN')",
    ],
    "L4017": ["[].length = 1"],
    "L4018": ["[] + 1", "`${{}}`", "({})[[]]", "[[1]].join()", "sum([[]])", "let a = '1'; a++", "[] < []", "upper([])"],
    "L4019": ["[][1] = 1"],
    "L4020": ["[].map"],
    "L4021": ["log({ then() {} })"],
}


@pytest.mark.parametrize(("expected", "source"), [(c, source) for c, sources in FAULTS.items() for source in sources])
def test_faults(expected, source):
    assert code(source) == expected


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("sort([{}, 'a', [2], 0 / 0, 10, 9, true, null, [10], undefined])[0]", "undefined"),
        ("sort([{}, 'a', [2], 0 / 0, 10, 9, true, null, [10]])", [None, True, 9, 10, "NaN", "a", [10], [2], {}]),
        ("sort(['bb', 'c', 'aa'], len)", ["c", "aa", "bb"]),
        ("[find([1], (x) => x > 1), [1].find((x) => x > 1)]", [None, "undefined"]),
        ("[replace('a.a', 'a', '[$&]'), 'a.a'.replace('a', 'b')]", ["[a].[a]", "b.a"]),
        ("map(['a'], (...all) => all)", [["a", 0]]),
        (
            "[len(unique([[], [], 1, 1, true])), sum(range(5)), reverse([1, 2]), concat([1], [2])]",
            [4, 10, [2, 1], [1, 2]],
        ),
        ("json.stringify({ b: [1.0, 1e21], a: '😀' })", '{"a":"😀","b":[1,1e+21]}'),
        ("json.parse('[\"\\\\ud83d\\\\ude00\"]')[0].length", 2),
        (
            "[has({ a: undefined }, 'a'), has({}, 'keys'), contains('abc', 'b'), duration('2m')]",
            [True, False, True, 120_000],
        ),
        ("[split(' a b', ' '), trim(' a '), lower('A'), startsWith('ab', 'a')]", [["", "a", "b"], "a", "a", True]),
    ],
)
def test_library(expression, value):
    assert logged(f"log({expression})") == [value]


def test_a_fault_is_caught_as_a_record_and_otherwise_names_its_line():
    [error] = logged("try { assert(false, 'no') } catch (e) { log(e) }")
    assert error == {"code": "L4012", "kind": "runtime", "message": "no"}
    assert report("function f(r) {\n  return r.a\n}\nf(null)").failure.line == 2


def test_each_branch_draws_its_own_seeded_numbers():
    def draw(path, number):
        return int.from_bytes(hashlib.sha256(f"sim\0{path}\0{number}".encode()).digest()[:6]) / 2**48

    source = "log(random(), (await parallel({ a: random })).a, randomInt(1000))"
    assert logged(source) == [draw("", 0), draw("/parallel#0/b:a", 0), int(draw("", 1) * 1000)]
