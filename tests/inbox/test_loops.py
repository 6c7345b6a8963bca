from hypothesis import given
from hypothesis import strategies as st

from cotal.inbox.loops import LoopCounter, is_work
from cotal.wire.messages import Message, Sender


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["", "before", "after"])), max_size=30))
def test_hops_count_the_turns_since_work_whoever_takes_them(turns):
    """Each turn hears the last message and sends one, with work before it, after it or not at all."""
    chains, worked, hops = [LoopCounter() for _ in range(4)], set(), 0
    for who, work in turns:
        chain = chains[who]
        chain.heard(Message(sender=Sender("local.peer"), parts=(), hops=hops))
        if work == "before":
            chain.break_off()
        hops = 0 if work == "before" or who in worked else hops + 1
        assert chain.hops == hops
        chain.spoke()
        worked.discard(who)
        if work == "after":
            chain.break_off()
            worked.add(who)
        chain.turn_ended()


def test_only_tools_other_than_ours_are_work():
    assert not any(map(is_work, ["cotal_dm", "mcp__cotal__cotal_send: hi", "cotal.cotal_ask", "ToolSearch"]))
    assert all(map(is_work, ["Read", "Bash: cat cotal.yaml", "shell: ls"]))
