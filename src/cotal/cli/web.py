"""Watching the team from a browser."""

import asyncio
import sys
import threading
import webbrowser
from argparse import ArgumentParser, Namespace

from cotal.cli.output import note, say
from cotal.cli.target import add_target, login_for
from cotal.system import signals
from cotal.views.controller import Controller
from cotal.views.watcher import Watcher, watch
from cotal.views.web.server import Dashboard
from cotal.views.web.site import Site, open_site, sites
from cotal.workspace.files import write_text

_BROWSER_SECONDS = 3  # some browsers never return


def web_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, help="the port on 127.0.0.1 (default: the last one, or a free one)")
    parser.add_argument("--no-open", action="store_true", help="only print the link, and open no browser")
    parser.add_argument("--sign-out", action="store_true", help="make every browser need a new link, and exit")
    add_target(parser, acts=True)


async def web(args: Namespace) -> None:
    """Prints a link that works once, and serves until Ctrl-C. With an observer's --creds it is read-only.
    If the dashboard is running already, it prints a new link to that one and exits.

    example: cotal web --port 8420 --no-open
    """
    login = login_for(args)
    if args.sign_out:
        for site in sites(login):
            site.sign_out()
        return note("Every browser now needs a new link from `cotal web`.")
    async with watch(login) as watcher:
        return await show_dashboard(watcher, args.port, opens=not args.no_open)


async def show_dashboard(watcher: Watcher, port: int | None, *, opens: bool) -> None:
    def offer_another() -> None:
        if sys.stdout.isatty():
            say(f"A browser has entered. For another: {site.new_link()}")

    done, login = asyncio.Event(), watcher.client.link.login
    signals.on_stop(lambda _: done.set())
    with open_site(login, port) as (site, listener):
        say(site.new_link())
        ending = "Ctrl-C stops it." if listener else "It was running already."
        note(f"That link opens the dashboard of {login.space}, once. {ending}")
        browser = _open_browser(site) if opens else None
        if listener:
            await Dashboard(Controller(watcher), site, offer_another).serve(listener, done)
        elif browser:
            await asyncio.to_thread(browser.join, _BROWSER_SECONDS)


def _open_browser(site: Site) -> threading.Thread:
    """Opens a link by way of a file, since other users can read a browser's command line."""
    page = site.folder / "dashboard.html"
    write_text(page, f'<meta http-equiv="refresh" content="0; url={site.new_link()}">', private=True)
    opener = threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True)
    opener.start()
    return opener
