"""What others may see of an agent's tool calls: one short line each, and nothing that its mail carries."""

import re

import msgspec

from cotal.wire.text import one_line

_RESULT_CHARS = 400
_SALIENT = ("command", "file_path", "path", "pattern", "url", "query", "description")
_MAIL = re.compile(r"\bcotal\s+(?:send|inbox|history|ask|search|receipts|join)\b")


def describe(tool: str, arguments: object) -> str:
    """Such as "Bash: git push"."""
    if not arguments or is_private(tool, arguments):
        return tool
    fields = arguments if isinstance(arguments, dict) else {}
    salient = next((fields[key] for key in _SALIENT if isinstance(fields.get(key), str)), None)
    return f"{tool}: {one_line(salient or msgspec.json.encode(arguments).decode())}"


def is_private(tool: str, arguments: object) -> bool:
    """Whether the call or its result may hold mail: one of our tools, or our command line in a shell."""
    return "cotal_" in tool or (isinstance(arguments, dict) and bool(_MAIL.search(str(arguments.get("command")))))


class Condenser:
    """Tool calls and their results as lines of a transcript. Without `payloads` it gives tools' names only."""

    def __init__(self, *, payloads: bool) -> None:
        self._payloads = payloads
        self._public: set[str] = set()

    def call(self, key: str, tool: str, arguments: object) -> str:
        if self._payloads and not is_private(tool, arguments):
            self._public.add(key)
        return f"⚒ {describe(tool, arguments if self._payloads else None)}"

    def result(self, key: str, output: str, *, failed: bool) -> str:
        """Empty for a call whose result is not for others to see."""
        if key not in self._public:
            return ""
        self._public.remove(key)
        return f"{'✗' if failed else '→'} {one_line(output, _RESULT_CHARS)}"
