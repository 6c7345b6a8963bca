"""A channel's card: what the channel is for, and what a newcomer is shown of its past."""

from typing import Literal

from msgspec import Struct

from cotal.wire import limits
from cotal.wire.durations import parse_duration
from cotal.wire.errors import CotalError


class ChannelCard(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A card. Every field is optional, so it can also be a change to another, or a space's defaults."""

    description: str | None = None
    instructions: str | None = None
    replay: bool | None = None
    replay_window: str | None = None
    delivery_class: Literal["live", "durable"] | None = None  # recorded only: every channel is durable

    def __post_init__(self) -> None:
        for field, text, most in (
            ("description", self.description, limits.CARD_DESCRIPTION_CHARS),
            ("instructions", self.instructions, limits.CARD_INSTRUCTIONS_CHARS),
        ):
            if text and len(text) > most:
                raise CotalError(f"A channel's {field} may have {most:,} characters, not {len(text):,}: shorten it.")
        if self.replay_window:
            parse_duration(self.replay_window)

    def merged(self, change: "ChannelCard") -> "ChannelCard":
        """Gives this card, with each field that `change` sets taken from there. An empty string clears a field."""
        fields = {field: getattr(self, field) for field in ChannelCard.__struct_fields__}
        for field in fields:
            if (value := getattr(change, field)) is not None:
                fields[field] = None if value == "" else value
        return ChannelCard(**fields)

    @property
    def replays(self) -> bool:
        return self.replay is not False

    @property
    def replay_policy(self) -> str:
        return (self.replay_window or "on") if self.replays else "off"

    @property
    def replay_seconds(self) -> float | None:
        """Gives how far back a newcomer's history goes, or None for all that is kept."""
        return parse_duration(self.replay_window) if self.replay_window else None
