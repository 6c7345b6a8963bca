from typing import TYPE_CHECKING

from cotal.tools.definition import Arguments, tool

if TYPE_CHECKING:
    from cotal.tools.server import Call


class GreetArguments(Arguments, frozen=True):
    name: str


@tool("Have the mesh say hello.", read_only=True)
async def greet(call: "Call", args: GreetArguments) -> str:
    from cotal.features.toy.contract import GREET, Person

    client = (await call.peer.ready()).client
    return (await client.call(GREET, Person(name=args.name))).text


TOOLS = [greet]
