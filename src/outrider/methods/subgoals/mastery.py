"""Success over the latest attempts."""

from collections import deque
from typing import Any

from outrider.methods.subgoals.settings import MasterySettings


class SuccessWindow:
    def __init__(self, settings: MasterySettings) -> None:
        self._settings = settings
        self.attempts = 0
        self._recent: deque[bool] = deque(maxlen=settings.window)

    @property
    def rate(self) -> float:
        return sum(self._recent) / max(len(self._recent), 1)

    @property
    def shows_mastery(self) -> bool:
        return self.is_full and self.attempts > self._settings.window and self.rate > self._settings.rate

    @property
    def is_full(self) -> bool:
        return len(self._recent) == self._settings.window

    @property
    def shows_relapse(self) -> bool:
        """As soon as there are too many failures, so that a window need not be played to its end."""
        settings = self._settings
        return self._recent.count(False) > round((1 - settings.relearn) * settings.window, 6)

    def clear(self) -> None:
        self._recent.clear()

    def add(self, is_success: bool) -> None:
        self._recent.append(is_success)
        self.attempts += 1

    def state_dict(self) -> dict[str, Any]:
        return {"attempts": self.attempts, "recent": list(self._recent)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.attempts = state["attempts"]
        self._recent = deque(state["recent"], maxlen=self._settings.window)
