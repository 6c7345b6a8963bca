"""The board as the daemon finds it at a start."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from cotal.features.tasks import service
from cotal.features.tasks.states import TaskRecord
from cotal.features.tasks.store import TaskStore
from cotal.wire.directory import Principal

LEAD, ANN = "local.lead_1", "local.ann_1"


def stored(number, stage, **more):
    return TaskRecord(number=number, requester=LEAD, target=ANN, text="Do it", created=0, since=0, stage=stage, **more)


def test_an_open_task_that_is_dropped_is_in_no_list():
    store = TaskStore([task := stored(1, "active", worker=ANN)])
    store.remove(task)
    assert not (store.by_number or store.under_way or store.requested[LEAD] or store.held_by(ANN))


@pytest.mark.parametrize(("first", "second"), [("done", "ready"), ("cancelled", "blocked"), ("active", "waiting")])
async def test_a_task_goes_on_if_a_crash_stored_only_the_end_of_the_one_before(monkeypatch, first, second):
    follower = stored(2, "waiting", after=(1,))
    tables = {"tasks": {"T1": stored(1, first), "T2": follower}, "board": {}}
    monkeypatch.setattr(
        service, "Table", lambda link, admin, name, kind: Mock(load=AsyncMock(return_value=tables[name]))
    )
    peers = {id: Principal(id=id, name=id[6:-2], key="k") for id in (LEAD, ANN)}
    await service.TasksService(Mock(principals=SimpleNamespace(by_id=peers, by_name={}))).load()
    assert follower.stage == second
    assert bool(follower.letters) == (second == "blocked")
