"""What a view looks up on request, through the same endpoint commands as the command line."""

import itertools

from msgspec import Struct

from cotal.features.landing import contract as landing
from cotal.features.needs.contract import PEEK, MessageIds
from cotal.features.receipts.contract import ReceiptQuery
from cotal.features.search import contract as search
from cotal.features.tasks import contract as tasks
from cotal.features.tasks.client import list_tasks
from cotal.features.usage import contract as usage
from cotal.mesh.managers import Managers
from cotal.views import rows
from cotal.views.diffs import DiffLine, diff_lines
from cotal.views.needs import Need
from cotal.views.rows import Post, Row, UsageView
from cotal.views.runs import open_questions
from cotal.views.watcher import Watcher
from cotal.wire import limits, manager, registry, runs
from cotal.wire.commands import Nothing
from cotal.wire.durations import now_ms
from cotal.wire.names import MANAGER_ID
from cotal.wire.run_text import step_outcome
from cotal.wire.terminal import Output, Size
from cotal.wire.text import for_terminal

_PAGE = 100
_CONTEXT = 10  # messages on each side of one that was searched for
_STEPS = 1_000
_WHOLE_CHARS = 100_000
_DIFF_LINES = 50_000


class PostPage(Struct, frozen=True):
    """A stretch of a conversation. Pass `before` or `after` back to get the next one; None is the end."""

    posts: list[Post]
    before: int | None = None
    after: int | None = None
    found: str | None = None  # the key of the post that it is around


class Result(Row, frozen=True, kw_only=True):
    hit: search.Hit
    place: str


class Results(Struct, frozen=True):
    results: list[Result]
    more: bool


class RunDetail(Struct, frozen=True):
    status: runs.RunStatus
    outcomes: dict[str, str]  # by step
    questions: list[Need]


class ScreenSnapshot(Struct, frozen=True):
    text: str
    size: Size


class TreeView(Row, frozen=True, kw_only=True):
    """A worktree's row. Its key is its manager's id, a space and its name."""

    name: str
    branch: str
    work: str
    conflicts: str
    agent: str | None  # the name of one that works in it


class DiffView(Struct, frozen=True):
    lines: list[DiffLine]
    whole: bool
    agent: str | None  # who gets comments
    head: str | None  # the commit that a landing from this diff takes


class UsageTable(Struct, frozen=True):
    rows: list[UsageView]  # the last is the total
    budgets: list[str]


class Lookups:
    """Fetches what the model lacks. Each method raises CotalError if it cannot, or an observer may not see it."""

    def __init__(self, watcher: Watcher) -> None:
        self.model = watcher.model
        self._watcher = watcher
        self._client = watcher.client
        self._managers = Managers(watcher.client)

    async def conversation(
        self, place: str, before: int | None = None, after: int | None = None, around: int | None = None
    ) -> PostPage:
        """Gives a page of a channel, a transcript or a thread, by default the newest, and looks up its receipts."""
        if around is None:
            page = await self._page(place, before, after, _PAGE)
        else:
            earlier = await self._page(place, around, None, _CONTEXT)
            later = await self._page(place, None, around - 1, _CONTEXT)
            found = later.posts[0].key if later.posts else None
            page = PostPage(earlier.posts + later.posts, earlier.before, later.after, found)
        if self.model.connection.acts:
            for sender, to in () if place.startswith("#") else _directions(place):
                await self._watcher.mail.look_up(ReceiptQuery(sender=sender, to=to, limit=_PAGE))
            directed = (post for post in reversed(page.posts) if post.kind != "channel" or post.mentions)
            await self._watcher.mail.look_up_each(post.id for post in directed if not self.model.receipts_of(post))
        return page

    async def _page(self, place: str, before: int | None, after: int | None, limit: int) -> PostPage:
        if place.startswith("#"):
            queries = [registry.HistoryQuery(channel=place[1:], before=before, after=after, limit=limit)]
        else:
            queries = [
                registry.HistoryQuery(dms=True, sender=sender, to=to, before=before, after=after, limit=limit)
                for sender, to in _directions(place)
            ]
        histories = [await self._client.call(registry.HISTORY, query) for query in queries]
        stored = sorted((posted for history in histories for posted in history.posts), key=lambda posted: posted.seq)
        # Where one direction of a thread has more, the other must not be shown past it.
        unfinished = [history.posts for history in histories if history.more]
        if after is None:
            before = max((posts[0].seq for posts in unfinished), default=None)
            stored = [posted for posted in stored if posted.seq >= (before or 0)]
        else:
            before, after = None, min((posts[-1].seq for posts in unfinished), default=None)
            stored = [posted for posted in stored if after is None or posted.seq <= after]
        return PostPage([await self._watcher.post_of(posted.message, now_ms()) for posted in stored], before, after)

    async def unread(self, mail: tuple[str, ...]) -> list[Post]:
        """Gives these of the operator's unread messages, at far greater length than a conversation does."""
        messages = (await self._client.call(PEEK, MessageIds(ids=mail))).messages
        return [await self._watcher.post_of(message, now_ms(), _WHOLE_CHARS) for message in messages]

    async def search(self, text: str, skip: int = 0) -> Results:
        found = await self._client.call(
            search.SEARCH, search.SearchQuery(text=text, limit=limits.SEARCH_HITS, skip=skip)
        )
        return Results([_result(hit) for hit in found.hits], found.more)

    async def run(self, run: str) -> RunDetail:
        status = await self._client.call(runs.STATUS, runs.Inspect(run_id=run, limit=_STEPS))
        return RunDetail(status, {step.step: step_outcome(step) for step in status.steps}, open_questions(status))

    async def screen(self, agent: str) -> ScreenSnapshot:
        agent, instance = await self._managers.locate(agent)
        screen = await self._managers.call(manager.SCREEN, manager.Target(name=agent), instance)
        return ScreenSnapshot(for_terminal(screen.text), screen.size)

    async def output(self, agent: str, offset: int | None = None) -> Output:
        """Gives a terminal's raw output after `offset`, waiting a little for some. Without one, it gives a repaint."""
        agent, instance = await self._managers.locate(agent)
        return await self._managers.call(manager.READ, manager.ReadTerminal(name=agent, offset=offset), instance)

    async def personas(self) -> list[str]:
        return [row.name for row in (await self._managers.call(manager.PERSONAS, Nothing(), MANAGER_ID)).personas]

    async def task(self, task: str) -> tasks.Task:
        return await self._client.call(tasks.SHOW_TASK, tasks.TaskRef(id=task))

    async def closed_tasks(self, most: int = _PAGE) -> list[tasks.Task]:
        """Lists the tasks that were closed last, the newest first."""
        closed = [task for task in await list_tasks(self._client, closed=True) if not task.is_open]
        return sorted(closed, key=lambda task: -task.since)[:most]

    async def worktrees(self) -> list[TreeView]:
        return [
            TreeView(
                key=f"{instance.id} {tree.name}",
                name=rows.line(tree.name),
                branch=rows.line(tree.branch),
                work=rows.line(tree.work),
                conflicts=rows.line(tree.conflict_summary),
                agent=self._worker_in(instance.id, tree.name),
            )
            for instance in await self._managers.listings()
            for tree in (await self._managers.call(landing.TREES, Nothing(), instance.id)).trees
        ]

    def _worker_in(self, instance: str, tree: str) -> str | None:
        agents = [row for row in self._watcher.managed.values() if (row.manager, row.worktree) == (instance, tree)]
        return min(agents, key=lambda row: row.state != "running").name if agents else None

    async def diff(self, tree: str) -> DiffView:
        """Gives what a worktree adds to its base. `tree` is its key."""
        instance, _, name = tree.partition(" ")
        page = await self._managers.call(landing.DIFF, landing.DiffRequest(name=name), instance)
        data, head = page.data, page.head
        while page.next_page and data.count(b"\n") < _DIFF_LINES and len(data) < 8 * limits.MIB:
            page = await self._managers.call(
                landing.DIFF, landing.DiffRequest(name=name, page=page.next_page), instance
            )
            data += page.data
        lines = list(itertools.islice(diff_lines(data.decode(errors="replace")), _DIFF_LINES))
        return DiffView(lines, not page.next_page and len(lines) < _DIFF_LINES, self._worker_in(instance, name), head)

    async def usage(self, by: usage.Grouping = "agent", days: int | None = None) -> UsageTable:
        found = await self._client.call(usage.USAGE, usage.UsageQuery(by=by, days=days))
        return UsageTable(
            [rows.usage(row) for row in (*found.rows, found.total)], [*map(usage.describe_budget, found.budgets)]
        )


def _directions(thread: str) -> list[tuple[str, str]]:
    one, _, other = thread.partition(" ")
    return [(one, other)] if other.startswith("@") or one == other else [(one, other), (other, one)]


def _result(hit: search.Hit) -> Result:
    place = hit.to if hit.to.startswith("#") else rows.thread_key(hit.sender_id, hit.target)
    return Result(key=f"{place} {hit.seq}", hit=hit, place=place)
