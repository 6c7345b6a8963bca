"""The attention rules: for each kind of arrival, in each mode, how it reaches the model and whether it wakes it."""

from typing import Literal, NamedTuple

from cotal.wire.presence import Attention, ChannelMode

Arrival = Literal["directed", "mention", "chatter", "history"]  # in the order that they are shown


class Treatment(NamedTuple):
    # inject: shown at the next turn or tool boundary.   pull: kept until cotal_inbox asks.
    # recall: left on the channel, for cotal_inbox to fetch back.   drop: never shown.
    route: Literal["inject", "pull", "recall", "drop"]
    wake: Literal["always", "idle", "never"]


DIRECTED = Treatment("inject", "always")  # a DM or role request, in every mode

_T = Treatment
# fmt: off
_TABLE = {
    #         a mention               other chatter          history from a join
    "open":  (_T("inject", "always"), _T("inject", "idle"),  _T("inject", "never")),
    "dnd":   (_T("inject", "always"), _T("inject", "never"), _T("inject", "never")),
    "focus": (_T("pull",   "always"), _T("recall", "never"), _T("pull",   "never")),
    "quiet": (_T("inject", "always"), _T("pull",   "never"), _T("pull",   "never")),
    "muted": (_T("drop",   "never"),  _T("drop",   "never"), _T("drop",   "never")),
}
# fmt: on
_COLUMN = {"mention": 0, "chatter": 1, "history": 2}


def treatment(arrival: Arrival, attention: Attention, channel_mode: ChannelMode) -> Treatment:
    """Looks up how to treat an arrival. A channel's own mode has the last word for that channel."""
    if arrival == "directed":
        return DIRECTED
    return _TABLE[attention if channel_mode == "normal" else channel_mode][_COLUMN[arrival]]
