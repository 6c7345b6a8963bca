import asyncio
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from cotal.hosts.sidecar import courier
from cotal.hosts.sidecar.courier import Courier
from cotal.mesh.tasks import Tasks
from cotal.wire.errors import CotalError


class Desk:
    """The session's side: a page for each message, and a record of what became of it."""

    def __init__(self, tasks):
        self.tasks, self.busy, self.holds = tasks, False, set()
        self.unread, self.leased, self.read = [], [], []

    def offer(self, size, *, mid_turn):
        if self.unread:
            self.leased.append(self.unread.pop(0))
            return SimpleNamespace(text=self.leased[-1])
        return None

    def confirm(self, page):
        self.leased.remove(page.text)
        self.read.append(page.text)

    def release(self, page):
        self.leased.remove(page.text)
        self.unread.append(page.text)

    def turn_started(self):
        self.busy = True

    def turn_ended(self, *_):
        self.busy = False

    turn_failed = interrupted = turn_ended


EVENTS = ("mail", "refusal", "enter", "answered", "turn_started", "turn_ended", "interrupted", "failed")


@given(st.lists(st.sampled_from(EVENTS), max_size=40))
def test_mail_is_cleared_only_once_answered_and_is_never_lost(events):
    async def play():
        queued, in_request, seen, refusing = [], [], set(), False

        async def send(key, text):
            if refusing:
                raise CotalError("No.")
            queued.append((key, text))

        async with Tasks() as tasks:
            desk = Desk(tasks)
            carrier = Courier(desk, send)
            for number, event in enumerate(events):
                refusing = event == "refusal"
                if event in ("mail", "refusal"):
                    desk.unread.append(str(number))
                    await carrier.wake(None)
                elif event == "enter" and queued:
                    key, text = queued.pop(0)
                    in_request.append(text)
                    carrier.entered(key)
                elif event == "answered":
                    seen.update(in_request)
                    carrier.answered()
                elif event == "turn_started":
                    carrier.turn_started()
                elif event != "enter":
                    in_request.clear()
                    carrier.turn_failed("why") if event == "failed" else getattr(carrier, event)()
                await asyncio.sleep(0)
                assert set(desk.read) <= seen
            carrier.interrupted()
            assert not desk.leased
            assert len(desk.read + desk.unread) == sum(event in ("mail", "refusal") for event in events)

    asyncio.run(play())


async def test_a_page_that_an_idle_host_never_takes_in_is_offered_again(monkeypatch):
    monkeypatch.setattr(courier, "LOST_SECONDS", 0)
    async with Tasks() as tasks:
        desk, released = Desk(tasks), asyncio.Event()
        desk.unread.append("hello")
        desk.release = lambda _: released.set()
        await Courier(desk, lambda *_: asyncio.sleep(0)).wake(None)
        await released.wait()
    assert not desk.read
