"""Sending, waking, starting and context cost, beside hcom, the Node reference and raw NATS."""

import json
from functools import partial

from bench.peers import BODY, Hcom, RawNats, bare_broker, node_reference
from bench.row import Row, side_by_side, timed
from bench.stdio import Mcp, connector, dm_wake_ms
from cotal.hosts.claude.launch import connector_command
from cotal.hosts.claude.routes import LAUNCHED
from tests.rig.home import Home
from tests.rig.space import Space

PAUSE = 0.2  # agents speak seldom, so each wake is timed on cold processes


def context_bytes(server: Mcp, *, core: bool) -> int:
    """Counts what the model is charged for: the instructions, and each tool's name, description and schema."""
    tools = [tool for tool in server.tools if not core or tool.get("_meta", {}).get("anthropic/alwaysLoad")]
    listed = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools]
    return len((server.hello["instructions"] + json.dumps(listed, separators=(",", ":"), ensure_ascii=False)).encode())


def _hook_row(home: Home, rounds: int) -> Row:
    argv, env = connector_command(LAUNCHED, home.root), home.env | {"COTAL_NAME": "hooked", "COTAL_TRANSCRIPT": "1"}
    with Hcom(home) as hcom, Mcp(argv, env, home.project) as hooked:
        hooked.call("cotal_status")

        def hook_ms():
            return timed(lambda: hooked.call("hook", hook_event_name="PostToolBatch", prompt_id="1"))

        ours, theirs = side_by_side(rounds, hook_ms, hcom.empty_hook_ms)
    return Row("The hook after a tool call, with an empty inbox", "ms", ours, "hcom", theirs, at_most=0.1, minor=True)


def measure(small):
    rounds, batch = (3, 20) if small else (31, 200)
    with Home() as home, Space(home):
        yield _hook_row(home, 10 if small else 101)
    with Home() as home, Space(home) as space, Hcom(home) as hcom, bare_broker(home) as url, RawNats(url) as raw:
        with (
            connector(home, "ann") as ann,
            connector(home, "bob", COTAL_CHANNEL="1") as bob,
            connector(home, "eve") as eve,
        ):
            for peer in (ann, bob, eve):
                peer.call("cotal_status")

            wake_ms = partial(dm_wake_ms, ann, bob, PAUSE)

            ours, theirs, floor = side_by_side(rounds, wake_ms, lambda: hcom.wake_ms(PAUSE), lambda: raw.wake_ms(PAUSE))
            yield Row("`cotal_dm` to the wake signal", "ms", ours, "hcom", theirs, at_most=0.2)
            yield Row("The same", "ms", ours, "raw NATS", floor)

            def rate(send, count):
                return lambda: count * 1000 / timed(lambda: [send() for _ in range(count)])

            ours, theirs, floor = side_by_side(
                rounds // 3,
                rate(lambda: ann.call("cotal_dm", to="eve", text=BODY), batch),
                rate(hcom.send, batch // 10),
                lambda: raw.sends_per_second(batch),
            )
            yield Row("Stored messages, one at a time", "a second", ours, "hcom", theirs, at_least=10)
            yield Row("The same", "a second", ours, "raw NATS", floor)

        node_argv, creds = node_reference(), str(space.mint("launched"))

        def node():
            return Mcp(node_argv, home.env | {"NATS_URL": url}, home.project)

        def startup_ms(launch):
            with launch() as server:
                return server.startup_ms

        launches = (
            partial(connector, home, COTAL_CREDS=creds, COTAL_SERVERS=space.url),
            partial(connector, home),
            node,
        )
        given, enrolling, theirs = side_by_side(rounds // 2, *(lambda each=each: startup_ms(each) for each in launches))
        yield Row("Start to `tools/list`, given a credential", "ms", given, "Node", theirs, at_most=0.5)
        yield Row("The same, enrolling from an agent file", "ms", enrolling, "Node", theirs, at_most=0.5)

        with connector(home) as ours, node() as theirs:
            ours.call("cotal_dm", to="operator", text=BODY)
            theirs.call("publish0", text=BODY)
            yield Row("Private memory", "MB", ours.private_mb(), "Node", theirs.private_mb(), at_most=0.5)
            yield Row(
                "Instructions and core tools", "bytes", context_bytes(ours, core=True), "budget", 4_000, at_most=1
            )
            yield Row(
                "Instructions and all tools", "bytes", context_bytes(ours, core=False), "budget", 15_000, at_most=1
            )
