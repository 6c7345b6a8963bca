"""The stand-in's program. See tests/rig/standin.py for what it obeys."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import cotal

SPEC = json.loads(Path(sys.argv[1]).read_bytes())


def obey(line):
    """Gives the answer to a known order, and None for any other text."""
    order, _, rest = line.partition(" ")
    match order:
        case "print":
            print(rest, flush=True)
        case "exit":
            os._exit(int(rest))
        case "crash":  # once, where the message that said `exit` would come again
            threading.Timer(0.5, os._exit, [9]).start()
        case "amnesia":
            if "resume" in SPEC:
                sys.exit("no such session")
        case "prompt":
            input(rest)
        case "stubborn":
            signal.signal(signal.SIGTERM, lambda *_: print("not leaving", flush=True))
        case "child" if os.name == "nt":
            sleep = [sys.executable, "-c", "import time; time.sleep(600)"]
            return str(subprocess.Popen(sleep, creationflags=subprocess.DETACHED_PROCESS).pid)
        case "child":
            script = "trap '' HUP; sleep 600 >/dev/null 2>&1 & echo $!"
            return subprocess.check_output(["sh", "-c", script], start_new_session=True, text=True).strip()
        case "flood":
            subprocess.run(f"yes 'a line of output, as a build prints them' | head -c {int(rest)}", shell=True)
        case "keys":
            threading.Thread(target=echo_keys, daemon=True).start()
        case "deaf":
            import tty

            tty.setraw(0)
        case "launch":
            return json.dumps({"spec": SPEC, "env": dict(os.environ), "cwd": str(Path.cwd()), "pid": os.getpid()})
        case _:
            return None
    return "done"


def echo_keys():
    for line in sys.stdin:
        columns, rows = os.get_terminal_size()
        print(f"typed {line.strip()} at {columns}x{rows}", flush=True)


async def use_tool(me, line):
    from cotal.tools.catalog import TOOLS
    from cotal.wire.errors import CotalError

    name, _, arguments = line.partition(" ")
    tool = next(tool for tool in TOOLS if tool.name == name)
    try:
        return await tool.run(SimpleNamespace(peer=me.peer), tool.parse(json.loads(arguments or "{}")))
    except CotalError as error:
        return f"refused: {error}"


async def main():
    async with cotal.join() as me:
        conversation = SPEC.get("resume", {}).get("session") or f"session-{os.getpid()}"
        me.peer.state.describe_host("", None, conversation, os.getpid())
        print(f"{me.name} has joined", flush=True)
        async for message in me.messages():
            if message.text.startswith("spend "):
                me.peer.state.used(int(message.text.split()[1]))
            if message.text.startswith(("work", "rest", "spend ")):
                await me.status("working" if message.text == "work" else "idle")
            if message.text.startswith("cotal_"):
                await message.reply(await use_tool(me, message.text))
            elif message.kind != "channel" and not message.reply_to and message.sender.name != "cotal-manager":
                await message.reply(obey(message.text) or f"{me.name} heard: {message.text}")


if __name__ == "__main__":
    for line in SPEC.get("persona", "").splitlines():
        obey(line)
    asyncio.run(main())
