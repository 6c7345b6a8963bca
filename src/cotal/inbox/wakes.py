"""When to wake a host. A wake that shows no mail is tried again, ever more slowly, and then given up.

An outage, such as a rate limit, is waited out more slowly still, and for as long as it lasts.
"""

RETRY_SECONDS = (1, 2, 4, 8, 16, 32, 64, 128)
OUTAGE_SECONDS = (10, 30, 60, 120, 240)


class WakePolicy:
    """Spaces out wakes, in seconds on any steady clock. Mail that arrives between attempts shares the next one."""

    def __init__(self) -> None:
        self.attempts = 0
        self._last = 0.0
        self._outages = 0
        self._not_before = float("-inf")

    def due(self) -> float:
        """Returns when the next attempt, or giving up, is due."""
        return self._last + RETRY_SECONDS[self.attempts - 1] if self.attempts else self._not_before

    @property
    def exhausted(self) -> bool:
        return self.attempts >= len(RETRY_SECONDS)

    def woke(self, now: float) -> None:
        self.attempts = min(self.attempts + 1, len(RETRY_SECONDS))
        self._last = now

    def failed(self, now: float) -> None:
        """Notes that a turn died. The wait starts from here, and is never skipped."""
        self.attempts = max(self.attempts, 1)
        self._last = now

    def met_outage(self, now: float, chance: float) -> None:
        """Puts off the next attempt. `chance`, from 0 to 1, spreads out the agents that met the outage together."""
        wait = OUTAGE_SECONDS[min(self._outages, len(OUTAGE_SECONDS) - 1)]
        self.attempts, self._outages, self._not_before = 0, self._outages + 1, now + wait * (0.5 + chance)

    def probe_answered(self) -> None:
        """Lets the mail follow at once, as part of the same attempt. It may be the mail itself that fails."""
        self.attempts, self._last = max(self.attempts - 1, 0), float("-inf")

    def succeeded(self) -> None:
        self.attempts, self._outages, self._not_before = 0, 0, float("-inf")
