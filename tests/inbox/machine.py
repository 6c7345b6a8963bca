"""A peer's state machine with a clock that the test moves."""

from cotal.inbox.inbox import Inbox
from cotal.inbox.mail_state import PeerClock
from cotal.inbox.state import PeerState
from cotal.wire.presence import Card


class Machine(PeerState):
    def __init__(self, reader):
        self.seconds = 1_000.0
        clock = PeerClock(lambda: int(self.seconds * 1000), lambda: self.seconds, lambda: 0.5)
        super().__init__(Card("local.me", "me", "agent"), Inbox(), reader, lambda: None, clock)

    def deliver(self, mail):
        self.seconds += 0.01
        mail.received = int(self.seconds * 1000)
        return self.arrived(mail)
