"""Seeded programs without effects, typed so that they stay where Cotal Lang and JavaScript agree."""

import random
import re

NUMBERS = """0 1 2 3 7 10 255 0.5 1.5 2.5 0.1 1.005 1e21 1e-7 123456.789 4294967296 2147483648
    0x1f 1_000 (0/0) (1/0) (-1) (-0) (-2.5) (-3)"""
STRINGS = [
    "",
    "a",
    "ab",
    "a,b,,c",
    " x\\t",
    "12",
    "1e3",
    "0x10",
    "-0",
    ".5",
    "é😀z",
    "\\ud83d",
    "ßİΣ",
    "$&$$",
    "$`$'",
    "aaa",
]

# In a template, N S B P are a number, string, boolean and any primitive; A R are an array of primitives and a record.
FORMS = {
    "N": """(N + N)|(P - P)|(P * P)|(P / P)|(P % P)|(I ** 2)|(P & P)|(P ^ P)|(P << P)|(P >> P)|(P >>> P)
        |(- P)|(+ P)|(~ P)
        |(P ¦ P)|(n++)|(--n)|(n += N)|(n *= N)|(n >>>= N)|S.length|A.length|S.indexOf(P, P)|S.lastIndexOf(S)
        |S.lastIndexOf(S, P)|A.indexOf(P)|A.indexOf(P, I)|A.lastIndexOf(P)|A.lastIndexOf(P, I)|A.findIndex((x) => x > P)
        |A.findLastIndex((x, i) => i < I)|a.push(P)|a.unshift(P, P)|floor(P)|ceil(P)|round(P)|abs(P)|min(...A)|max(P, P)
        |parseNumber(S)|(B ? N : N)|twice(N)|A.reduce((t, x, i) => t + i * x, N)""",
    "S": """(S + P)|(P + S)|`<${P}¦${P}>`|(typeof P)|(typeof A)|S.slice(P, P)|S.slice(I)|S.substring(P, P)|S.trim()
        |S.trimStart()|S.trimEnd()|S.toUpperCase()|S.toLowerCase()|S.replace(S, S)|S.replaceAll(S, S).slice(0, 40)
        |S.replaceAll(S, (m, i) => i).slice(0, 40)|S.repeat(2)|S.padStart(I, S)|S.padEnd(9, P)|S.charAt(P)
        |S.concat(P, P)
        |A.join()|A.join(P)|N.toString()|(N % 1000).toString(2)|(N % 1000).toString(16)|(N % 100).toString(7)
        |N.toFixed()|N.toFixed(2)|N.toPrecision(1)|N.toPrecision(4)|(s = S.slice(0, 20))""",
    "B": """(P < P)|(P <= P)|(S > S)|(P >= P)|(P === P)|(P !== P)|(! P)|S.includes(S, P)|S.startsWith(S, P)
        |S.endsWith(S, P)
        |A.includes(P)|A.includes(P, I)|A.some((x) => x)|A.every((x, i, all) => all[i] === x)|(a === A)""",
    "P": """N|S|B|N|S|null|undefined|(P && P)|(P ¦¦ P)|(P ?? P)|(P + P)|A[I]|S[I]|A.at(P)|S.at(P)|R.x|R[S]
        |R?.y|r.no?.a.b
        |r.no?.(n++)|a.pop()|a.shift()|A.find((x) => x)|A.findLast((x) => ! x)|(r.x ??= P)|(r.y ¦¦= P)|(r.x &&= P)
        |(r[I] = P)|(({ x, y = P }) => x ?? y)(R)|(([x, , y = P]) => y)(A)|((x, y = x) => y)(P)""",
    "A": """[P, P, P]|[...A, P]|[...S]|S.split(S)|S.split(S, I)|A.slice(P, P)|A.concat(A, P)|A.map((x, i) => x + i)
        |A.filter((x) => x)|A.flatMap((x) => [x, P]).slice(0, 9)|[A, [A, [P]]].flat(3)|A.toReversed()|a.splice(I, I, P)
        |a.splice(I)|keys(R)|values(R)|unique(A)|((...all) => all)(P, ...A)""",
    "R": """({ x: P, y: P })|({ 2: P, b: P, 1: P, n, s })|({ ...R, x: P })|({ ...A, ...R })
        |(({ x, ...rest }) => rest)(R)
        |merge(R, R)""",
    "X": """log(P, P)|log(N, 1 / N)|log(S)|log(A)|log(entries(R))|[n, s] = [N, S]|({ x: r.x = P, y: r.y } = R)
        |if (P) { X } else if (P) { X } else { X }
        |for (let i = 0; i < 3; i++) { if (B) { continue }; X; later.push(() => i) }
        |for (const x of A.slice(0, 3)) { X; if (x) { break } }|{ let k = 0; while (k++ < 2) { X } }
        |switch (I) { case 0: case 1: X; break; default: X; break; case N: { X; break } }
        |try { X; if (B) { throw P }; X } catch (e) { log(e) } finally { X }
        |log((function f(k) { try { return k ? f(k - 1) : P } finally { X } })(1))|{ const s2 = S; X; log(s2) }
        |for (const [k, v] of entries(R)) { log(k, v) }|A.slice().forEach((x) => { X })""",
}
FORMS = {kind: [form.strip().replace("¦", "|") for form in forms.split("|")] for kind, forms in FORMS.items()}

NODE_LIBRARY = """
const { floor, ceil, round, abs, min, max } = Math, { keys, values, entries } = Object
const parseNumber = Number, merge = (a, b) => ({ ...a, ...b })
const unique = (xs) => xs.filter((x, i) => !xs.slice(0, i).includes(x))
const plain = (v) => Array.isArray(v) ? Array.from(v, plain) : typeof v === "string" ? v.toWellFormed()
  : v === undefined || (typeof v === "number" && !isFinite(v)) ? String(v) : v
let out
const log = (...all) => { out.push(...all.map(plain)) }
"""


def program(seed):
    rng = random.Random(seed)
    leaves = {
        "N": lambda: f"({rng.choice([*NUMBERS.split(), 'n'])})",
        "I": lambda: f"({rng.randint(-3, 5)})",
        "S": lambda: rng.choice(["s", *(f'"{text}"' for text in STRINGS)]),
        "B": lambda: rng.choice(["true", "false"]),
        "P": lambda: rng.choice(
            [leaves["N"], leaves["S"], leaves["B"], leaves["I"], lambda: "null", lambda: "undefined"]
        )(),
        "A": lambda: rng.choice(["a.slice()", "[]", '[1, "a", null, 0 / 0, 1]']),
        "R": lambda: "r",
        "X": lambda: "log(n, s, a)",
    }

    def expand(kind, depth):
        if kind == "I" or depth == 0 or (kind != "X" and rng.random() < 0.2):
            return leaves[kind]()
        return re.sub(r"\b[NISBPARX]\b", lambda hole: expand(hole[0], depth - 1), rng.choice(FORMS[kind]))

    head = 'let n = 1, s = "s"; const a = [3, 1, 2], r = { x: 1 }, later = []; function twice(x) { return x * 2 }'
    body = [expand("X", 4) for _ in range(6)]
    return ";\n".join([head, *body, "log(n, s, a, entries(r), later.map((f) => f()))"])
