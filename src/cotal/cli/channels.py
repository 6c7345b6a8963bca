"""The channel registry, from the operator's side."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

from cotal.cli.output import add_json, note, say, say_json, say_table
from cotal.cli.target import add_target, login_for, only_reading
from cotal.mesh.client import connect
from cotal.wire import registry
from cotal.wire.cards import ChannelCard
from cotal.wire.commands import Nothing
from cotal.wire.errors import CotalError
from cotal.wire.text import one_line


def channels_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "set", "default", "remove"), default="list")
    parser.add_argument("name", nargs="?", help="the channel to set or remove")
    parser.add_argument("--desc", metavar="TEXT", help="what the channel is for")
    parser.add_argument("--instructions", metavar="TEXT", help="how to use it")
    parser.add_argument("--replay", action=BooleanOptionalAction, help="whether agents may read its past")
    parser.add_argument("--window", metavar="DURATION", help="how far back they may read, such as 12h")
    add_json(parser)
    add_target(parser, acts=True)


async def channels(args: Namespace) -> None:
    """`set` changes a channel's card and `default` the space's; an empty text clears a field.
    `remove` deletes a card, and keeps the messages.

    examples:
    cotal channels list
    cotal channels set incidents --desc "Live outages" --window 12h
    cotal channels default --no-replay
    cotal channels remove incidents
    """
    change = ChannelCard(args.desc, args.instructions, args.replay, args.window)
    if (args.name is None) == (args.action in ("set", "remove")):
        raise CotalError("`set` and `remove` take a channel's name, and `list` and `default` take none.")
    if args.action == "list":
        only_reading(args)
        return await _list(args)
    if args.name is None:
        name, cards = None, registry.Cards(defaults=change)
    else:
        name = args.name.removeprefix("#")
        cards = registry.Cards(channels={name: change}) if args.action == "set" else registry.Cards(remove=(name,))
    async with connect(login_for(args)) as client:
        if name and args.action == "remove" and await client.directory.card(name) is None:
            raise CotalError(f"#{name} has no card to remove: see `cotal channels`.", "not-found")
        await client.call(registry.SET_CARDS, cards)
    return say(
        f"{'Removed' if args.action == 'remove' else 'Saved'} {f'the card of #{name}' if name else 'the defaults'}."
    )


async def _list(args: Namespace) -> None:
    async with connect(login_for(args)) as client:
        listed = await client.call(registry.CHANNELS, Nothing())
    rows = listed.channels
    if listed.unindexed:
        note(listed.caveat)
    if args.json:
        say_json(
            [
                {
                    "name": row.name,
                    "description": row.card.description,
                    "instructions": row.card.instructions,
                    "replay": row.card.replays,
                    "replayWindow": row.card.replay_window,
                    "registered": row.registered,
                    "messages": row.messages,
                }
                for row in rows
            ]
        )
    elif rows:
        cells = [
            (row.name, f"{row.messages:,}", row.card.replay_policy, one_line(row.card.description or ""))
            for row in rows
        ]
        say_table(("CHANNEL", "MESSAGES", "REPLAY", "DESCRIPTION"), cells)
    elif not listed.unindexed:
        note("No channel has a message or a card yet.")
