"""Reading the docs, and giving feedback."""

from typing import Annotated

import msgspec

from cotal.feedback.report import FeedbackReport, Kind, Origin, Severity
from cotal.tools.definition import Arguments, Call, tool
from cotal.wire.text import for_model


class DocsArguments(Arguments, frozen=True):
    page: Annotated[str | None, "A name from the index, e.g. spec, schema"] = None
    query: Annotated[str | None, "Words to search for, if no page is given"] = None
    refresh: Annotated[bool, "Try an online copy of the page"] = False


@tool("Read or search this version's Cotal docs; trust them over memory. No arguments: the index.", read_only=True)
async def docs(call: Call, args: DocsArguments) -> str:
    import asyncio

    from cotal.manual import pages, search

    if not (args.page or "").strip():
        return await asyncio.to_thread(search.results, args.query) if args.query else pages.index()
    page = pages.find_page(args.page or "")
    if not args.refresh:
        return page.text
    copy, source = await asyncio.to_thread(pages.refreshed, page)
    return f"{for_model(source)}\n\n{page.text if copy is page else for_model(copy.text)}"


class FeedbackArguments(Arguments, frozen=True):
    origin: Annotated[Origin, "human: you relay your user. agent: you met it yourself"]
    type: Kind
    summary: Annotated[str, "One line, at most 300 characters"]
    details: str | None = None
    severity: Severity | None = None
    area: str | None = None
    repro: str | None = None
    expected: str | None = None
    actual: str | None = None
    diagnostics: str | None = None
    email: str | None = None


@tool("Report on Cotal itself. It may leave this machine: include no secrets.")
async def feedback(call: Call, args: FeedbackArguments) -> str:
    import asyncio

    from cotal.feedback.sending import submit

    return await asyncio.to_thread(submit, FeedbackReport(**msgspec.structs.asdict(args)))
