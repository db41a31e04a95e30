"""Noticing, within seconds, that a run will take hours."""

import math

_WINDOW_SECONDS = 3.0
_LONG_SECONDS = 2 * 3600


class Forecast:
    """It takes the best of the last two windows and the whole run, so that a pause does not pass for slowness."""

    def __init__(self, now: float, done: float) -> None:
        self._start = now, done
        self._since = now
        self._done = done
        self._last_speed = math.inf
        self._is_told = False

    def hours_left(self, now: float, done: float, budget: int) -> float | None:
        """Once, when they first turn out to be many."""
        if self._is_told or now - self._since < _WINDOW_SECONDS or done <= self._done:
            return None
        speed = (done - self._done) / (now - self._since)
        overall = (done - self._start[1]) / (now - self._start[0])
        seconds = (budget - done) / max(speed, self._last_speed, overall)
        self._since = now
        self._done = done
        self._last_speed = speed
        self._is_told = seconds >= _LONG_SECONDS
        return seconds / 3600 if self._is_told else None
