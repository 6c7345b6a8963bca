import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.wire.keyboard import Chord, Key, KeySplitter, control_chord

KEYS = [
    b"\r",
    b"\x1a",
    b"\x1b[93;5u",
    b"\x1b[<0;1;2M",
    b"\x1b[M !\x7f",
    b"\x1bOP",
    b"\x1bb",
    b"\x1b]11;red\x1b\\",
]


@pytest.mark.parametrize(
    ("data", "chord"),
    [
        (b"\x1d", Chord("]")),
        (b"\x1b[93;5u", Chord("]")),
        (b"\x1b[93;5:1u", Chord("]")),
        (b"\x1b[93;5:3u", Chord("]", released=True)),
        (b"\x1b[93;133u", Chord("]")),  # Num Lock
        (b"\x1b[122;69:2u", Chord("z")),  # Caps Lock, and held down
        (b"\x1b[1103::122;5u", Chord("z")),  # a Russian layout
        (b"\x1b[54:94;6u", Chord("^")),
        (b"\x1b[27;5;93~", Chord("]")),
        (b"\x1b[27;5;90~", Chord("z")),
        (b"\x1b[90;44;26;1;8;1_", Chord("z")),
        (b"z", None),
        (b"\x1b[122;129u", None),
        (b"\x1b[122;3u", None),
        (b"\x1b[57442;5u", None),  # Ctrl itself
    ],
)
def test_a_control_key_is_known_in_every_protocol_and_state(data, chord):
    assert control_chord(Key(data)) == chord


@given(st.lists(st.sampled_from(KEYS)), st.integers(1, 9))
def test_keys_are_the_same_wherever_the_reads_are_cut(keys, step):
    data, splitter = b"".join(keys), KeySplitter()
    assert [key.data for at in range(0, len(data), step) for key in splitter.feed(data[at : at + step])] == keys


@given(st.lists(st.binary() | st.sampled_from([b"\x1b", b"\x1b[", b"\x1b]", *KEYS])))
def test_no_byte_is_lost(reads):
    splitter = KeySplitter()
    keys = [key for data in reads for key in splitter.feed(data)] + splitter.flush()
    assert b"".join(key.data for key in keys) == b"".join(reads)
