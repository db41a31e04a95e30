"""Random play that gives the bonuses' input statistics a start. It trains nothing and is not counted."""

from outrider.agents.collector import Collector, RandomPolicy
from outrider.agents.episodes import Scoreboard
from outrider.core.step import Arrays, concatenate

_CHUNK = 128


class WarmUp:
    """Goes in chunks, one for each of a run's first iterations, so that a kill loses little of it."""

    def __init__(self, collector: Collector, steps: int) -> None:
        self._collector, self._steps = collector, steps
        self.iterations = -(-steps // _CHUNK)

    def observations(self, iteration: int) -> Arrays:
        """Those of one chunk, [N, ...]. After the last, the collector starts afresh."""
        collector = self._collector
        policy, collector.policy = collector.policy, RandomPolicy(collector.envs.spec.action)
        try:
            steps = min(_CHUNK, self._steps - iteration * _CHUNK)
            obs = concatenate([move.after.obs for move in collector.moves(steps)])
        finally:
            collector.policy = policy
        if iteration == self.iterations - 1:
            collector.restart()
            collector.scores = Scoreboard()
        return obs
