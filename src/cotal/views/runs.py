"""Keeps the read model's workflow runs, and the questions in them that wait for a person."""

import asyncio
from collections.abc import Callable

from cotal.mesh.client import Client
from cotal.mesh.nursery import Nursery, in_batches
from cotal.mesh.streams import Record
from cotal.views import needs
from cotal.views.model import ReadModel
from cotal.views.needs import Need
from cotal.views.rows import RunView
from cotal.wire import runs
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.errors import CotalError

_PAUSE_SECONDS = 0.1
_STEPS = 100  # looked through for the moment at which a question opened
_FAILURE_MS = 7 * 86_400_000  # how long a failed run is listed, unless it is dismissed


def open_questions(status: runs.RunStatus) -> list[Need]:
    opened = {step.step: step.started_at for step in status.steps}
    run = status.run
    return [
        needs.of_question(run, question, opened.get(question.step, run.started_at)) for question in status.questions
    ]


def _is_for_a_person(question: runs.RunQuestion) -> bool:
    return question.addressee is None or question.step.rpartition("/")[2].startswith("checkpoint")


class RunWatch:
    def __init__(self, client: Client, model: ReadModel, nursery: Nursery, failed: Callable[[], None]) -> None:
        self._client = client
        self._model = model
        self._nursery = nursery
        self._failed = failed
        self._followed: set[str] = set()
        self._changed: set[str] = set()

    async def read_all(self) -> None:
        listed = (await self._client.call(runs.LIST, Nothing())).runs
        known = {need.run for need in self._model.needs if need.question}
        for deleted in {row.key for row in self._model.runs} - {row.run_id for row in listed} - self._followed:
            self._model.runs.drop(deleted)
            self._model.needs.drop(f"failed {deleted}")
        for row in listed:
            if (before := self._model.runs.get(row.run_id)) is None or before.run != row:
                self._show(RunView(key=row.run_id, run=row))
        asking = [row.run_id for row in listed if row.open_questions or row.run_id in known]
        await in_batches(lambda run: self._read(run, None), asking)

    async def on_record(self, record: Record) -> None:
        run = record.subject.removeprefix(f"{self._client.link.subjects.root}.run.").partition(".")[0]
        self._changed.add(run)
        if run not in self._followed:
            self._followed.add(run)
            self._nursery.start(self._follow(run))

    async def _follow(self, run: str) -> None:
        """Follows a run until it falls quiet, since a record reaches the feed before its run has acted on it."""
        after = None
        try:
            while True:
                self._changed.discard(run)
                status = await self._read(run, after)
                await asyncio.sleep(_PAUSE_SECONDS)
                if status.revision == after and run not in self._changed:
                    return
                after = status.revision
        except CotalError:
            self._failed()
        finally:
            self._followed.discard(run)

    async def _read(self, run: str, after: int | None) -> runs.RunStatus:
        status = await self._client.call(runs.STATUS, runs.Inspect(run_id=run, limit=_STEPS, after=after))
        self._show(RunView(key=run, run=status.run, revision=status.revision))
        ours = [need for need in open_questions(status) if need.question and _is_for_a_person(need.question)]
        self._model.needs.replace(ours, f"run {run} ")
        return status

    def _show(self, row: RunView) -> None:
        self._model.runs.put(row)
        if row.run.state == "failed" and now_ms() - (row.run.ended_at or 0) < _FAILURE_MS:
            self._model.needs.put(needs.of_failed_run(row.run))
        else:
            self._model.needs.drop(f"failed {row.key}")
