"""Lets a lead see its teammates' work, ask for it to be landed, and clean up."""

from typing import Annotated, Literal

from cotal.tools.definition import Arguments, Call, tool
from cotal.wire import limits
from cotal.wire.errors import CotalError
from cotal.wire.text import for_model, one_line


class WorktreeArguments(Arguments, frozen=True):
    verb: Literal["list", "diff", "land", "clean"]
    names: Annotated[tuple[str, ...], "Teammates"] = ()
    paths: Annotated[tuple[str, ...], "To narrow a diff"] = ()
    squash: bool = False
    after: Annotated[tuple[str, ...], "Tasks: land their work once done, as a task that others can follow"] = ()


@tool("Your teammates' worktrees. land merges their commits if the project's check passes.", needs="spawn")
async def worktree(call: Call, args: WorktreeArguments) -> str:
    from cotal.features.landing import contract
    from cotal.features.landing.client import manager_of
    from cotal.mesh.managers import Managers
    from cotal.wire.commands import Nothing

    client, outbox, _ = await call.peer.ready()
    managers, me = Managers(client), outbox.me
    if args.verb == "list":
        trees = (await managers.call_nearest(contract.TREES, Nothing(), me)).trees
        lines = [
            f"{tree.name} ({tree.branch}): {tree.work}"
            + (f"; conflicts: {tree.conflict_summary}" if tree.conflicts else "")
            for tree in trees
        ]
        return "\n".join(one_line(line, 500) for line in lines) or "There are no worktrees."
    if not (args.names or (args.verb == "land" and args.after)):
        raise CotalError(f"{args.verb} needs `names`.")
    if args.verb == "land":
        request = contract.LandRequest(names=args.names, squash=args.squash, after=args.after)
        instance = await manager_of(managers, args.names[0]) if args.names else None
        queued = await managers.call_nearest(contract.LAND, request, me, instance)
        if queued.task:
            return f"Added the task {queued.task}. A task that comes after it starts with the landed work."
        return for_model("\n".join([*(one.summary for one in queued.landings), "The result comes as mail."]))

    async def diff(name: str, instance: str | None) -> str:
        async def fetch(*, stat: bool) -> str:
            request = contract.DiffRequest(name=name, paths=args.paths, stat=stat)
            return (await managers.call_nearest(contract.DIFF, request, me, instance)).text

        room = limits.INBOX_BYTES // len(args.names)
        if len((text := await fetch(stat=False)).encode()) <= room:
            return text or f"{name} has no changes."
        cut = (await fetch(stat=True) + text).encode()[:room].decode(errors="ignore")
        return f"{cut}\nThe diff of {name} is cut short here: narrow it with `paths`."

    async def clean(name: str, instance: str | None) -> str:
        return (await managers.call_nearest(contract.REMOVE, contract.RemoveRequest(name), me, instance)).summary

    answers, refused = [], 0
    for name in args.names:
        try:
            answers.append(await (diff if args.verb == "diff" else clean)(name, await manager_of(managers, name)))
        except CotalError as error:
            answers.append(str(error))
            refused += 1
    if refused == len(answers):
        raise CotalError(for_model("\n".join(answers)))
    return for_model("\n".join(answers))


TOOLS = [worktree]
