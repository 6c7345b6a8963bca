from argparse import ArgumentParser, Namespace

from cotal.features.toy.contract import GREET, GREET_FROM_MANAGER, Person

from cotal.cli.output import say
from cotal.cli.target import add_target, login_for
from cotal.mesh.client import connect


def greet_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name")
    add_target(parser)


async def greet(args: Namespace) -> None:
    """example: cotal greet Ann"""
    async with connect(login_for(args)) as client:
        for command in (GREET, GREET_FROM_MANAGER):
            say((await client.call(command, Person(name=args.name))).text)
