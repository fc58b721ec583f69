"""Arithmetic of waiting. Callers supply the time."""


def doubling(first: float, limit: float, failures: int) -> float:
    """The delay after a failure that follows `failures` earlier ones."""
    return min(limit, first * 2.0 ** min(failures, 64))


class TokenBucket:
    """Allows `burst` actions at once, and `rate` a second after that."""

    def __init__(self, rate: float, burst: int, now: float) -> None:
        self._rate = rate
        self._burst = burst
        self._tokens = float(burst)
        self._filled_at = now

    def take(self, now: float) -> bool:
        """Take a token if there is one."""
        self._refill(now)
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True

    def reserve(self, now: float) -> float:
        """Take a token on credit, and return the seconds until it is due."""
        self._refill(now)
        self._tokens -= 1
        return max(0.0, -self._tokens / self._rate)

    def _refill(self, now: float) -> None:
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
