from cotal.tools.definition import Arguments, Call, tool


class GreetArguments(Arguments, frozen=True):
    name: str


@tool("Have the mesh say hello.", read_only=True)
async def greet(call: Call, args: GreetArguments) -> str:
    from cotal.features.toy.contract import GREET, Person

    client = await call.peer.client()
    return (await client.call(GREET, Person(name=args.name))).text


TOOLS = [greet]
