"""Watching the team from a browser."""

import asyncio
import sys
import tempfile
import threading
import webbrowser
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cotal.cli.output import note, say
from cotal.cli.target import add_target, login_for
from cotal.system import signals
from cotal.views.controller import Controller
from cotal.views.watcher import Watcher, watch
from cotal.views.web.server import Dashboard, listen


def web_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1 (default: a free one)")
    parser.add_argument("--no-open", action="store_true", help="only print the link, and open no browser")
    add_target(parser, acts=True)


async def web(args: Namespace) -> None:
    """Prints a link that works once, and serves until Ctrl-C. With an observer's --creds it is read-only.

    example: cotal web --port 8420 --no-open
    """
    async with watch(login_for(args)) as watcher:
        await show_dashboard(watcher, args.port, opens=not args.no_open)


async def show_dashboard(watcher: Watcher, port: int | None, *, opens: bool) -> None:
    def offer_another() -> None:
        if sys.stdout.isatty():
            say(f"A browser has entered. For another: {dashboard.auth.new_link()}")

    done = asyncio.Event()
    signals.on_stop(lambda _: done.set())
    with listen(port) as listener, tempfile.TemporaryDirectory(prefix="cotal-web-") as private:
        dashboard = Dashboard(Controller(watcher), listener, offer_another)
        say(dashboard.auth.new_link())
        note(f"That link opens the dashboard of {watcher.model.connection.space}, once. Ctrl-C stops it.")
        if opens:
            # By way of a file, since other users can read a browser's command line. Some browsers never return.
            page = Path(private, "dashboard.html")
            page.write_text(f'<meta http-equiv="refresh" content="0; url={dashboard.auth.new_link()}">')
            threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()
        await dashboard.serve(done)
