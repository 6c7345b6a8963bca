"""A dashboard's port, secrets and unused links. They are on disk, so that a tab comes back after a restart."""

import contextlib
import secrets
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import msgspec

from cotal.system.locks import is_locked, locked, pid_file
from cotal.system.ports import listen_on
from cotal.views.watcher import viewer_folder
from cotal.wire.addresses import LOOPBACK
from cotal.wire.errors import CotalError
from cotal.wire.login import Login
from cotal.wire.names import digest
from cotal.workspace.files import make_private_folder, write_json, write_text


class SiteSecrets(msgspec.Struct, frozen=True):
    """Whoever takes the port while the dashboard is down can get what a browser stores: the cookie and `key`."""

    cookie: str
    key: str  # so each start makes a new one
    tab_key: str  # which a page keeps only in memory, and comes back with after a restart
    version: int = 1


class Site:
    """One dashboard, in a folder that is named after its port."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = int(folder.name)
        self._secrets = folder / "secrets.json"

    @property
    def running(self) -> bool:
        return is_locked(self.folder / "web.pid")

    @property
    def secrets(self) -> SiteSecrets:
        """Reads them afresh each time, since another `cotal web` may have signed every browser out."""
        try:
            return msgspec.json.decode(self._secrets.read_bytes(), type=SiteSecrets)
        except (OSError, ValueError):
            return self.sign_out()

    def sign_out(self) -> SiteSecrets:
        """Makes new secrets, so that every browser needs a new link."""
        self.drop_links()
        return self._keep(SiteSecrets(secrets.token_urlsafe(32), secrets.token_urlsafe(32), secrets.token_urlsafe(32)))

    def renew(self) -> None:
        """Ends the links and the key of the last process that served here."""
        self.drop_links()
        self._keep(msgspec.structs.replace(self.secrets, key=secrets.token_urlsafe(32)))

    def _keep(self, made: SiteSecrets) -> SiteSecrets:
        write_json(self._secrets, made, private=True)
        return made

    def new_link(self) -> str:
        write_text(self._link_file(token := secrets.token_urlsafe(24)), "", private=True)
        return f"http://{LOOPBACK}:{self.port}/enter?token={token}"

    def use_link(self, token: str) -> bool:
        try:
            self._link_file(token).unlink()
        except FileNotFoundError:
            return False
        return True

    def drop_links(self) -> None:
        shutil.rmtree(self.folder / "links", ignore_errors=True)

    def _link_file(self, token: str) -> Path:
        return self.folder / "links" / digest(token, 64)


def sites(login: Login) -> list[Site]:
    """Lists a viewer's dashboards, the one that was started last first."""
    pid_files = sorted(viewer_folder(login).glob("[0-9]*/web.pid"), key=lambda file: -file.stat().st_mtime)
    return [Site(file.parent) for file in pid_files]


@contextlib.contextmanager
def open_site(login: Login, port: int | None) -> Iterator[tuple[Site, socket.socket | None]]:
    """Gives the dashboard that is running already, with no socket, or else one to serve, on the last port if free."""
    make_private_folder(folder := viewer_folder(login))
    with contextlib.ExitStack() as stack:
        with locked(folder / "starting.lock"):
            known, listener = sites(login), None
            site = next((site for site in known if site.running and port in (None, site.port)), None)
            if site is None:
                listener = stack.enter_context(_listen(port, known[0] if known else None))
                site = Site(folder / str(listener.getsockname()[1]))
                make_private_folder(site.folder)
                stack.enter_context(pid_file(site.folder / "web.pid"))
                site.renew()
        yield site, listener


def _listen(port: int | None, last: Site | None) -> socket.socket:
    if last and port is None:
        try:
            return listen_on(LOOPBACK, last.port)
        except OSError:  # whoever has the port now may have left a script in a browser for it
            shutil.rmtree(last.folder)
    try:
        return listen_on(LOOPBACK, port or 0)
    except (OSError, OverflowError):
        raise CotalError(f"Port {port} cannot be used: choose another with --port, or leave it out.") from None
