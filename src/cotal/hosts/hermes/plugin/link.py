"""JSON-RPC to the connector, for Hermes's threads."""

import itertools
import json
import queue
import sys
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any


def _connect(path: str) -> Any:
    """Connects with Cotal's own code, which Hermes's Python does not have on its path."""
    sys.path.insert(0, source := str(Path(__file__).resolve().parents[4]))
    try:
        from cotal.system.sockets import connect
    finally:
        sys.path.remove(source)
    return connect(Path(path))


class ConnectorLink:
    def __init__(self, path: str, handlers: Mapping[str, Callable[..., object]]) -> None:
        self._socket = _connect(path)
        self._handlers = handlers
        self._ids = itertools.count(1)
        self._answers: dict[int, queue.SimpleQueue[Any]] = {}
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, name="cotal-link", daemon=True)
        self._reader.start()

    def notify(self, method: str, **params: object) -> None:
        self._write(method=method, params=params)

    def call(self, method: str, *, unless: Callable[[], bool] = bool, **params: Any) -> Any:
        """Waits for the answer, and cancels the call once `unless` holds."""
        key = next(self._ids)
        answers = self._answers[key] = queue.SimpleQueue()
        try:
            self._write(id=key, method=method, params=params)
            while self._reader.is_alive() and not unless():
                try:
                    answer = answers.get(timeout=0.2)  # Hermes signals an interrupt by a flag alone
                except queue.Empty:
                    continue
                if "error" in answer:
                    raise RuntimeError(answer["error"]["message"])
                return answer["result"]
            self.notify("notifications/cancelled", requestId=key)
            raise InterruptedError("The call to Cotal was interrupted.")
        finally:
            del self._answers[key]

    def _write(self, **fields: object) -> None:
        # msgspec refuses a lone surrogate, which a tool's output can hold.
        line = json.dumps({"jsonrpc": "2.0", **fields}, ensure_ascii=False).encode(errors="replace")
        with self._writing:
            self._socket.sendall(line + b"\n")

    def _read(self) -> None:
        for frame in map(json.loads, self._socket.makefile("rb")):
            if "method" in frame:
                result = self._handlers[frame["method"]](**frame["params"])
                if "id" in frame:
                    self._write(id=frame["id"], result=result)
            elif answers := self._answers.get(frame["id"]):
                answers.put(frame)
