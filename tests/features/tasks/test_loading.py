"""The board as the daemon finds it at a start."""

from cotal.features.tasks.states import TaskRecord
from cotal.features.tasks.store import TaskStore

LEAD, ANN = "local.lead_1", "local.ann_1"


def stored(number, stage, **more):
    return TaskRecord(number=number, requester=LEAD, target=ANN, text="Do it", created=0, since=0, stage=stage, **more)


def test_an_open_task_that_is_dropped_is_in_no_list():
    store = TaskStore([task := stored(1, "active", worker=ANN)])
    store.remove(task)
    assert not (store.by_number or store.under_way or store.requested[LEAD] or store.held_by(ANN))
