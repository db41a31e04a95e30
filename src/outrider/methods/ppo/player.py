"""PPO's collector."""

from outrider.collection.collector import Collector, RandomPolicy
from outrider.collection.episodes import Scoreboard
from outrider.core.step import Arrays, concatenate


class Player(Collector):
    def random_observations(self, steps: int, is_last: bool) -> Arrays:
        """[N, ...], from play that is not counted. After the last such, episodes and scores start afresh."""
        policy, self.policy = self.policy, RandomPolicy(self.envs.spec.action)
        try:
            obs = concatenate([move.after.obs for move in self.moves(steps)])
        finally:
            self.policy = policy
        if is_last:
            self.restart()
            self.scores = Scoreboard()
        return obs
