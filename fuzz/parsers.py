"""Fuzzes the parsers of what arrives from outside. Any error but the parser's own refusal is a finding.

pip install atheris
python fuzz/parsers.py links -max_total_time=60      (or patterns, envelopes, framing, agents)
"""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cotal"]):
    from cotal.broker.signing import SigningKeys
    from cotal.tools import protocol
    from cotal.tools.catalog import TOOLS
    from cotal.wire import channels, messages, subjects
    from cotal.wire.errors import CotalError
    from cotal.wire.links import link_for, parse_link
    from cotal.wire.login import Login
    from cotal.workspace.personas import parse_persona

LISTING = protocol.ToolListing(list(TOOLS))
AUTHORITY = SigningKeys(b"fuzz", "demo")
LOGIN = Login(
    servers=("tls://a:1", "tls://[::1]:2"),
    credential=AUTHORITY.trusted_credential(AUTHORITY.space_account),
    pin="p" * 43,
)


def text(data):
    return data.decode(errors="surrogateescape")  # as a command line or a variable arrives


def links(data):
    link = parse_link(text(data))
    if login := link.login:
        assert parse_link(link_for(login)).servers == link.servers


def patterns(data):
    subjects.route(data.decode(errors="replace"))
    found = [channels.check_pattern(word) for word in text(data).split(",")[:6]]
    assert all(channels.allows(channels.reduced(found), pattern) for pattern in found)
    for wide, middle, narrow in itertools.permutations(found, 3):
        assert channels.covers(wide, narrow) or not (channels.covers(wide, middle) and channels.covers(middle, narrow))


def envelopes(data):
    subject, _, body = data.partition(b" ")
    if message := messages.admit(subject.decode(errors="replace"), body):
        assert message.sender.id == subjects.route(subject.decode(errors="replace")).sender
        message.text.encode()


def framing(data):
    whole, halves = protocol.LineSplitter().feed(data), protocol.LineSplitter()
    assert halves.feed(data[: len(data) // 2]) + halves.feed(data[len(data) // 2 :]) == whole
    for line in whole:
        with contextlib.suppress(protocol.ProtocolError):
            frame = protocol.parse(line)
            if frame.params and (tool := LISTING.tools.get(frame.params.name)):
                tool.parse(frame.params.arguments or {})
            assert LISTING.answer(frame).count(b"\n") == 1


def agents(data):
    parse_persona(data.decode(errors="replace"), "fuzz.md")


ENVELOPE = '{"id":"1","ts":1,"space":"s","from":{"id":"a.b","name":"n"},"mentions":["x"],"expiresAt":2,"parts":[%s]}'
SEEDS = {
    links: [link_for(LOGIN), "cotal://t%40k@box:1/demo?channel=a,b.>"],
    patterns: ["a.>,a.*,a.b,*.b,>,tr-x", "cotal.s.feed.mention.a.b.c.d.e"],
    envelopes: [
        "cotal.s.inst.c.d.a.b " + ENVELOPE % '{"kind":"text","text":"h\\u00e9"}',
        "cotal.s.chat.a.b.general " + ENVELOPE % '{"kind":"data","data":[{"a":1e3}]}',
    ],
    framing: [
        '{"id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}\n{"id":"a","method":"ping"}\r\n',
        '{"id":2,"method":"tools/call","params":{"name":"cotal_dm","arguments":{"to":"a","text":"b"},"_meta":{}}}\n',
    ],
    agents: [
        "---\nname: ann\nrole: r\ntags: [a, 1]\nsubscribe: &s [a.>]\nallowPublish: *s\nquiet:\n  - a.b\n---\nText\n",
        "---\nname: !!str b\nlaunchOptions: {a: 2001-01-01, <<: {b: 0x1}}\n"
        "endpoints:\n- endpoint: a.b\n  commands: [c]\n---",
    ],
}

if __name__ == "__main__":
    target = {function.__name__: function for function in SEEDS}[sys.argv.pop(1)]

    def attempt(data):
        try:
            target(data)
        except CotalError as refusal:
            str(refusal).encode()

    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(SEEDS[target]):
            Path(corpus, str(number)).write_text(seed)
        atheris.Setup([*sys.argv, "-timeout=5", "-rss_limit_mb=1024", corpus], attempt)
        atheris.Fuzz()
