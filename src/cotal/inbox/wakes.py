"""When to wake a host. A wake that shows no mail is tried again, ever more slowly, and then given up."""

RETRY_SECONDS = (1, 2, 4, 8, 16, 32, 64, 128)


class WakePolicy:
    """Times are seconds on any steady clock. Mail that arrives between attempts shares the next one."""

    def __init__(self) -> None:
        self.attempts = 0
        self._last = 0.0

    def due(self) -> float:
        """When the next attempt, or giving up, is due."""
        return self._last + RETRY_SECONDS[self.attempts - 1] if self.attempts else float("-inf")

    @property
    def exhausted(self) -> bool:
        return self.attempts >= len(RETRY_SECONDS)

    def woke(self, now: float) -> None:
        self.attempts = min(self.attempts + 1, len(RETRY_SECONDS))
        self._last = now

    def failed(self, now: float) -> None:
        """A turn died. The wait starts from here, and is never skipped."""
        self.attempts = max(self.attempts, 1)
        self._last = now

    def succeeded(self) -> None:
        self.attempts = 0
