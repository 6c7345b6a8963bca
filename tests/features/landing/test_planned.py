from types import SimpleNamespace
from unittest.mock import AsyncMock

from cotal.features.landing.planned import PlannedLanding, PlannedLandings
from cotal.features.tasks.contract import CHANGE_TASK, HANDOVER, Handover
from cotal.wire.errors import CotalError


async def test_a_landing_is_blocked_if_the_board_has_forgotten_the_work_that_it_sent_back(tmp_path):
    changes = []

    async def call(command, request):
        if request.id == "T2":
            raise CotalError("There is no task T2.", "not-found")
        if command is HANDOVER:
            return Handover(state="done" if changes else "active", workers=(), next=())
        if command is CHANGE_TASK:
            return changes.append((request.verb, request.id))
        return SimpleNamespace(state="blocked")

    red = SimpleNamespace(state="red", sent_back_as="T2", landing=SimpleNamespace(summary="It is red."))
    client = SimpleNamespace(call=call, directory=AsyncMock())
    queue = SimpleNamespace(ended=AsyncMock(return_value=red))
    landings = PlannedLandings(client, None, tmp_path, None, queue, AsyncMock(return_value=[AsyncMock()]), None)
    planned = PlannedLanding(task="T1", requester_id="local.ann", names=("ann",), squash=False, into=None, check=None)
    await landings._follow(planned, None)
    assert changes == [("block", "T1")]
