"""What the name of a score tells: whether more of it is better, and whether it is a share of successes."""

from outrider.core.errors import InputError

_SUCCESSES = ("success", "success_rate", "success_by_attempt", "success_in_any_attempt")
_RETURNS = ("return_mean", "discounted_return_mean", "return_by_attempt", "return_mean_over_tasks", "return_p20")
_EXPLORED = ("rooms_mean", "rooms", "places", "crafter_score")
SIGNS = {"higher": 1, "lower": -1}
"""A score times its sign is the better the higher it is."""


def is_success(score: str) -> bool:
    """Of a score, or of a logged metric."""
    return _figure(score) in _SUCCESSES


def direction(score: str, better: str = "") -> str:
    """`better` if it is given. Empty for a score, such as a cost or a length, of which only the user can say."""
    if better and better not in SIGNS:
        raise InputError(f'better must be "higher" or "lower", not {better[:80]!r}.')
    return better or "higher" * (_figure(score) in (*_SUCCESSES, *_RETURNS, *_EXPLORED))


def _figure(score: str) -> str:
    """The last name in its path. The names under `info` are the user's, and tell nothing."""
    names = [name for name in score.replace("/", ".").split(".") if not name.lstrip("-").isdigit()]
    return "" if "info" in names or not names else names[-1]
