"""A real OpenID Connect provider on a test machine's loopback, and a person who fills in its forms."""

import re
import subprocess
from pathlib import Path
from urllib.parse import urlencode, urljoin
from urllib.request import HTTPCookieProcessor, build_opener

from tests.rig.install import installed
from tests.rig.network import Machine

_PORT = 14300  # the machine has a network namespace of its own


class Provider:
    issuer = f"http://127.0.0.1:{_PORT}"

    def __init__(self, machine: Machine) -> None:
        self._machine, folder = machine, installed("oidc-provider")
        argv = [folder / "node", Path(__file__).with_suffix(".mjs"), str(_PORT), folder.parent / "node_modules"]
        with machine.inside():
            self._process = subprocess.Popen(
                argv, env={}, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
            )
        self._await_done()

    def do(self, command: str) -> None:
        """Runs one of the commands that provider.mjs lists."""
        print(command, file=self._process.stdin, flush=True)
        self._await_done()

    def _await_done(self) -> None:
        assert "done\n" in self._process.stdout

    def confirm(self, url: str, who: str, *, decline: bool = False) -> None:
        """Submits each page's form, as `who`, until there is none."""
        browser, data = build_opener(HTTPCookieProcessor()), None
        for _ in range(8):
            with self._machine.inside(), browser.open(url, data) as page:
                html = page.read().decode()
            if 'class="red"' in html or not (form := re.search(r'<form[^>]*action="([^"]+)"', html)):
                return
            fields = dict(re.findall(r'<input[^>]*name="(\w+)"[^>]*value="([^"]*)"', html))
            fields |= {"login": who, "password": "x"} | ({"abort": "yes"} if decline and "confirm" in fields else {})
            url, data = urljoin(page.url, form[1]), urlencode(fields).encode()

    def close(self) -> None:
        self._process.communicate()
