"""The docs, for people."""

from argparse import ArgumentParser, Namespace

from cotal.cli.output import add_json, note, say, say_json
from cotal.manual import pages, search
from cotal.wire.errors import CotalError


def docs_arguments(parser: ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("page", nargs="?", help="the page to print (default: the index)")
    what.add_argument("-q", "--query", "--search", metavar="WORDS", help="list the sections that match best")
    parser.add_argument("--refresh", action="store_true", help="try this version's copy at $COTAL_DOCS_URL")
    add_json(parser)


def docs(args: Namespace) -> None:
    """examples:
    cotal docs agent-files
    cotal docs --query allowPublish
    """
    if args.page:
        page = pages.find_page(args.page)
        if args.refresh:
            page, source = pages.refreshed(page)
            note(source)
        say_json(page) if args.json else say(page.text.rstrip())
    elif args.refresh:
        raise CotalError("--refresh applies to one page: name it.")
    elif args.query:
        say_json(search.search(args.query)) if args.json else say(search.results(args.query))
    elif args.json:
        say_json([{"name": page.name, "title": page.title, "summary": page.summary} for page in pages.pages().values()])
    else:
        say(pages.index())
