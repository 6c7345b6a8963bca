import io
import json
from pathlib import Path

import pytest

from cotal.hosts.claude.transcript import ClaudeTranscript


def line(kind, *content, when="2999-01-01T00:00:00Z", **fields):
    return json.dumps({"type": kind, "timestamp": when, "message": {"content": content}, **fields}) + "\n"


def used(name, result, **arguments):
    return line("assistant", {"type": "tool_use", "id": result, "name": name, "input": arguments}) + line(
        "user", {"type": "tool_result", "tool_use_id": result, "content": [{"type": "text", "text": result}]}
    )


LINES = [
    line("assistant", {"type": "text", "text": "from before the fork"}, when="2001-01-01T00:00:00Z"),
    line("assistant", {"type": "text", "text": "a subagent's"}, isSidechain=True),
    line("user", {"type": "text", "text": "a prompt"}),
    json.dumps({"type": "attachment", "attachment": {"type": "hook_additional_context", "content": ["a DM"]}}) + "\n",
    "not json\n",
    line("assistant", {"type": "thinking", "thinking": "hmm"}, {"type": "text", "text": "Looking."}),
    used("Bash", "x" * 1000, command="ls\n-l", description="List"),
    used("mcp__cotal__cotal_dm", "stored", to="bob", text="private"),
    used("Bash", "private", command="cotal inbox"),
]


@pytest.mark.parametrize(("payloads", "work"), [(True, ["⚒ Bash: ls -l", "→ " + "x" * 399 + "…"]), (False, ["⚒ Bash"])])
def test_only_the_agents_own_words_and_work_are_mirrored_however_the_file_grows(tmp_path, payloads, work):
    file, transcript, data = tmp_path / "session.jsonl", ClaudeTranscript(payloads=payloads), "".join(LINES).encode()
    transcript.started(str(file))
    entries = transcript.read()
    for end in range(97, len(data) + 97, 97):
        file.write_bytes(data[:end])
        entries += transcript.read()
    assert entries == ["Looking.", *work, f"⚒ mcp__cotal__cotal_dm{': to=bob text=…' * payloads}", "⚒ Bash"]


def test_a_line_that_is_finished_during_a_read_is_mirrored_once_and_so_is_the_next(tmp_path, monkeypatch):
    file, transcript = tmp_path / "session.jsonl", ClaudeTranscript(payloads=False)
    data = "".join(line("assistant", {"type": "text", "text": text}) for text in ("one", "two")).encode()
    file.write_bytes(data[:-200])

    class Growing(io.FileIO):
        def readinto(self, buffer):
            if not (count := super().readinto(buffer)):
                with io.FileIO(file, "w") as whole:
                    whole.write(data)
            return count

    monkeypatch.setattr(Path, "open", lambda path, _: io.BufferedReader(Growing(path)))
    transcript.started(str(file))
    assert transcript.read() + transcript.read() == ["one", "two"]
