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

    async def summaries(instance: str | None = None) -> dict[str, str]:
        return {
            tree.name: one_line(
                f"{tree.name} ({tree.branch}): {tree.work}"
                + (f"; conflicts: {tree.conflict_summary}" if tree.conflicts else ""),
                500,
            )
            for tree in (await managers.call_nearest(contract.TREES, Nothing(), me, instance)).trees
        }

    if args.verb == "list":
        return "\n".join((await summaries()).values()) or "There are no worktrees."
    if not (args.names or (args.verb == "land" and args.after)):
        raise CotalError(f"{args.verb} needs `names`.")
    if args.verb == "land":
        request = contract.LandRequest(names=args.names, squash=args.squash, after=args.after, as_task=True)
        instance = await manager_of(managers, args.names[0]) if args.names else None
        queued = await managers.call_nearest(contract.LAND, request, me, instance)
        if args.after:
            return f"Added the task {queued.task}. A task that comes after it starts with the landed work."
        closing = f"That is the task {queued.task}: conflicts go back to their agents, and the result comes as mail."
        return for_model("\n".join([*(one.summary for one in queued.landings), closing]))

    async def diff(name: str, instance: str | None) -> str:
        async def fetch(*, stat: bool) -> str:
            request = contract.DiffRequest(name=name, paths=args.paths, stat=stat)
            return (await managers.call_nearest(contract.DIFF, request, me, instance)).text

        if not (text := await fetch(stat=False)):
            return f"{name} has no changes."
        heading, room = (await summaries(instance)).get(name, name), limits.INBOX_BYTES // len(args.names)
        if len((whole := f"{heading}\n{text}").encode()) <= room:
            return whole
        cut = f"{heading}\n{await fetch(stat=True)}{text}".encode()[:room].decode(errors="ignore")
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
