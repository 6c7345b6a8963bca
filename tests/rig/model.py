"""A model server on loopback that plays scripts, in whichever dialect a host speaks to it.

with Model() as model:
    alice = model.script("You are Alice.")
    alice.on("ping", call("cotal_dm", to="bob", text="pong"), say("done"))
    ...
    request = await alice.saw("ping")
"""

import contextlib
import importlib
import json
import pkgutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig import dialects
from tests.rig.script import OK, Reply, Request, Script

DIALECTS = [importlib.import_module(f"{dialects.__name__}.{m.name}") for m in pkgutil.iter_modules(dialects.__path__)]


class Model:
    def __init__(self) -> None:
        self.side: list[Request] = []  # titles, summaries and the like, which offer no tools and get "ok"
        self.default = Script()  # plays for an agent that has no script of its own
        self._scripts: dict[str, Script] = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), lambda *arguments: _Handler(self, *arguments))
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def script(self, marker: str) -> Script:
        """Returns the script for requests that hold `marker`, such as a line of the persona. The earliest one wins."""
        return self._scripts.setdefault(marker, Script())

    def answer(self, request: Request) -> Reply:
        if not request.tools:
            self.side.append(request)
            return OK
        present = [marker for marker in list(self._scripts) if marker in request.text]
        return (self._scripts[min(present, key=request.text.index)] if present else self.default).answer(request)

    def __enter__(self) -> "Model":
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()
        return self

    def __exit__(self, *_) -> None:
        for script in (self.default, *self._scripts.values()):
            script.reset()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, model: Model, *arguments) -> None:
        self.model = model
        with contextlib.suppress(ConnectionError):  # an interrupted or stopped host hangs up
            super().__init__(*arguments)

    def log_message(self, *_) -> None:
        pass

    def do_GET(self) -> None:
        self._send(404, "application/json", "")

    do_HEAD = do_GET

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        path = self.path.partition("?")[0]
        dialect = next((dialect for dialect in DIALECTS if dialect.serves(path)), None)
        if dialect is None:
            return self.do_GET()
        request = dialect.parse(path, json.loads(raw))
        reply = self.model.answer(request)
        if reply.status == 200:
            return self._send(200, *dialect.render(request, reply))
        body = reply.error or {"type": "api_error", "code": reply.status, "message": reply.text}
        error = {"type": "error", "error": body}
        return self._send(reply.status, "application/json", json.dumps(error), reply.headers)

    def _send(self, status: int, kind: str, text: str, headers: dict[str, str] | None = None) -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)
