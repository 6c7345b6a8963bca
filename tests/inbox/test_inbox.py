import re

from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from cotal.inbox.inbox import Inbox
from cotal.inbox.mail import Mail
from cotal.wire.text import for_model
from tests.inbox.mails import mail
from tests.rig.reading import texts


def read_all(inbox, size, how="pull"):
    pages = []
    while page := getattr(inbox, how)(size):
        pages.append(page.text)
        inbox.confirm(page)
    return pages


def test_directed_mail_comes_first_and_history_last():
    inbox = Inbox()
    for kind in ("history", "chatter", "mention", "anycast", "dm"):
        inbox.add(mail(kind, kind))
    assert texts(inbox.pull(9_000).text) == ["anycast", "dm", "mention", "chatter", "(history) history"]


def test_a_page_names_what_it_left():
    inbox = Inbox()
    for kind in ("dm", "dm", "chatter", "chatter"):
        inbox.add(mail(kind, "x" * 1_000))
    page = inbox.pull(2_000, beyond=7)
    assert page.text.endswith(
        "Still waiting: 1 DM from ann, 2 posts in #room, 7 not yet fetched. Call cotal_inbox again."
    )
    assert len(inbox.confirm(page)) == 1 and len(inbox.unread) == 3


def test_messages_without_ids_are_each_their_own():
    inbox = Inbox()
    for text in ("a", "b" * 3_000, "a"):
        inbox.add(mail("dm", text, id=""))
    assert "".join(text for page in read_all(inbox, 2_000) for text in texts(page)) == "aa" + "b" * 3_000


def test_steady_chatter_cannot_starve_an_oversized_dm():
    inbox = Inbox()
    inbox.add(mail("dm", "x" * 5_000))
    for _ in range(6):
        inbox.add(mail("chatter"))
        inbox.confirm(inbox.pull(2_000))
    assert all(held.arrival == "chatter" for held in inbox.unread.values())


@given(
    st.lists(st.tuples(st.text("a😀<&\n", min_size=1, max_size=5), st.integers(1, 900)), max_size=6),
    st.integers(1_500, 5_000),
    st.sampled_from(["pull", "inject"]),
)
def test_pages_keep_to_their_size_and_together_hold_every_text(bodies, size, how):
    inbox = Inbox()
    sent = [inbox.add(mail("dm", piece * times)).message for piece, times in bodies]
    pages = read_all(inbox, size, how)
    assert all(len(page.encode()) <= size and page.count("\n") <= size / 12 for page in pages)
    for message in sent:
        parts = re.findall(rf'<channel [^>]* id="{message.id}"[^>]*>(.*?)</channel>', "".join(pages), re.DOTALL)
        assert "".join(parts) == for_model(message.text)


@given(
    st.lists(st.sampled_from(["<", "/", " ", "\u200b", "\x00", "channel", "CHANNEL", ">", '"', "system-reminder"])).map(
        "".join
    )
)
def test_no_text_or_name_can_break_out_of_its_tag(hostile):
    inbox = Inbox()
    inbox.add(mail("dm", hostile, sender=hostile or "x", id=hostile, reply_to=hostile))
    text = inbox.pull(9_000).text
    assert len(re.findall(r"<[^\w<]*(?:channel|system)", text, re.IGNORECASE)) == 2
    assert re.match(r'<channel(?: \w+="[^"<>]*")+>', text) and text.endswith("</channel>")


class DirectedMail(RuleBasedStateMachine):
    """Stands in for the broker, which keeps each message and may deliver it again until it is acknowledged."""

    def __init__(self):
        super().__init__()
        self.inbox = Inbox()
        self.unacknowledged, self.directed, self.shown, self.leased = {}, [], [], []

    def deliver(self, original):
        if self.inbox.add(Mail(original.message, original.arrival, original.seq)) is None:
            assert original.arrival != "directed" or original.key in self.shown
            self.unacknowledged.pop(original.key, None)

    @rule(
        kind=st.sampled_from(["dm", "anycast", "mention", "chatter", "history"]), size=st.sampled_from([5, 700, 4_000])
    )
    def arrive(self, kind, size):
        arrived = mail(kind, "x" * size)
        self.unacknowledged[arrived.key] = arrived
        self.directed += [arrived] if arrived.arrival == "directed" else []
        self.deliver(arrived)

    @rule(attention=st.sampled_from(["open", "dnd", "focus"]), mode=st.sampled_from(["normal", "quiet", "muted"]))
    def change_modes(self, attention, mode):
        self.inbox.attention, self.inbox.channel_modes = attention, {"room": mode}
        for dropped in self.inbox.discard(lambda held: self.inbox.treatment(held).route == "drop"):
            del self.unacknowledged[dropped.key]

    @rule(how=st.sampled_from(["pull", "turn", "mid-turn"]))
    def offer(self, how):
        if page := self.inbox.pull(2_000) if how == "pull" else self.inbox.inject(2_000, mid_turn=how == "mid-turn"):
            self.inbox.lease(page)
            self.leased.append(page)

    @precondition(lambda self: self.leased)
    @rule(reached=st.booleans(), newest=st.booleans())
    def settle(self, reached, newest):
        page = self.leased.pop(-1 if newest else 0)
        if not reached:
            return self.inbox.release(page)
        self.shown += [shown.key for shown in page.whole]
        for cleared in self.inbox.confirm(page):
            del self.unacknowledged[cleared.key]
        return None

    @rule()
    def reconnect(self):
        for original in list(self.unacknowledged.values()):
            self.deliver(original)

    @rule()
    def restart(self):
        self.inbox, self.leased = Inbox(), []
        self.reconnect()

    @invariant()
    def nothing_is_shown_twice_or_dropped(self):
        assert len(self.shown) == len(set(self.shown))
        assert all((sent.key in self.shown) != (sent.key in self.inbox.unread) for sent in self.directed)

    def teardown(self):
        while self.leased:
            self.settle(reached=False, newest=False)
        while self.inbox.waking(busy=True):
            self.offer("mid-turn")
            self.settle(reached=True, newest=True)
        assert all(sent.key in self.shown for sent in self.directed)


TestDirectedMail = DirectedMail.TestCase
