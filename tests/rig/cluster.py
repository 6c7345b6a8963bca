"""A cluster of three of the test's homes, set up as the docs say. It must be used from where it can reach them."""

import json

from msgspec.structs import replace

from cotal.mesh import streams
from cotal.mesh.link import Link
from cotal.wire.subjects import Stream
from tests.rig.space import Space, eventually


class Cluster:
    def __init__(self, nodes: list[Space], addresses: list[str]) -> None:
        self.nodes, first = nodes, nodes[0]
        first.cotal("cluster", "demo", *addresses, "--out", folder := first.home.path / "nodes")
        for node, file in zip(nodes, sorted(folder.iterdir()), strict=True):
            node.cotal("up", "--node", file)
        for node in nodes:
            node.up()
        self.pin = json.loads((first.state / "mesh.json").read_text())["pin"]
        self.operator = replace(first.login(), servers=tuple(node.url for node in nodes), pin=self.pin)
        self._trusted = replace(self.operator, credential=first.trusted_credential())

    async def leader(self, stream: str) -> Space:
        """Finds a stream's leader, once all its replicas have caught up."""

        async def probe():
            reply = await streams.retry(lambda: link.request(f"$JS.API.STREAM.INFO.{stream}"))
            state = json.loads(reply.data).get("cluster", {})
            return all(replica["current"] for replica in state.get("replicas", ())) and state.get("leader")

        async with Link(self._trusted) as link:
            return self.nodes[int((await eventually(probe)).removeprefix("node")) - 1]

    async def active(self) -> Space:
        """Returns the node whose daemon serves the registry."""

        async def probe():
            return (await streams.last(link, Stream.LEASE, "cotal.demo.lease.daemon")).data.decode()

        async with Link(self._trusted) as link:
            return self.nodes[int((await eventually(probe)).removeprefix("local.manager") or 1) - 1]
