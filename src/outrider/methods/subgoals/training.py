"""Training episodes, one step at a time: who acts, what it is paid, and when an attempt or an episode ends."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from outrider.collection.collector import Collector
from outrider.collection.episodes import EpisodeStatistics
from outrider.collection.rollout import Move
from outrider.core.errors import InexactResume
from outrider.core.protocols import Carry, Decision, Envs
from outrider.core.step import Step
from outrider.envs.make import frames_per_step
from outrider.methods.subgoals.controller import Controller
from outrider.methods.subgoals.goals import lives_of, reached_or_died
from outrider.methods.subgoals.high_levels import AttemptOutcome, HighLevel
from outrider.methods.subgoals.mastery import SuccessWindow
from outrider.methods.subgoals.policy import Hierarchy
from outrider.methods.subgoals.settings import SubgoalsConfig
from outrider.methods.subgoals.starts import SavedStarts
from outrider.nets.encoders import has_images
from outrider.runtime.run import Run


@dataclass
class Attempt:
    goal: int
    is_whole: bool = True
    """Part of an episode from the real start, under the high level. Otherwise it is an episode by itself."""
    is_practice: bool = False
    """Begun anywhere, so it says nothing of mastery."""
    place: int = 0
    reached_before: list[int] = field(default_factory=list)
    age: int = 0
    reward: float = 0.0


class HierarchyTrainer:
    """It is also its collector's policy, which hands each step to the controller whose turn it is."""

    def __init__(self, config: SubgoalsConfig, run: Run, envs: Envs, policy: Hierarchy, high: HighLevel) -> None:
        self._config = config
        self._run = run
        self._policy = policy
        self._high = high
        count = len(policy.goals)
        updates = config.steps * config.updates // config.collect_steps
        compiler = run.compiler(0 if has_images(envs.spec) else updates)
        self.controllers = [
            Controller(policy.controller(goal), envs.spec, config, run, compiler) for goal in range(count)
        ]
        self._starts = SavedStarts(envs, count, config.starts, run.rng("starts")) if config.starts.share else None
        self._collector = Collector(envs, self, run.rng("acting"), run.timer)
        self.scores = EpisodeStatistics()
        self._episodes = SuccessWindow(config.mastery)
        self._attempt: Attempt | None = None
        self._frames = frames_per_step(config.env)

    def is_finished(self) -> bool:
        are_mastered = all(controller.is_mastered for controller in self.controllers)
        return self._high.is_finished(are_mastered, self._episodes.shows_mastery)

    def advance(self) -> None:
        """Plays a step, or begins an episode."""
        if self._attempt is None:
            self._begin_episode()
            return
        attempt = self._attempt
        config = self._config
        move = self._collector.move()
        self._run.count(1, frames=self._frames)
        reached, died = reached_or_died(self._policy.goals[attempt.goal], move.after, lives_of(move.before))
        before = self._own_view(move.before)
        attempt.age = attempt.age + 1
        attempt.reward = attempt.reward + float(move.after.reward[0])
        allowance = config.starts.steps if attempt.is_practice else config.allowance
        terminal = reached | died
        obs = move.after.next_obs()
        last = terminal | move.after.last | (attempt.age >= allowance)
        paid = (reached + died * config.death_reward).astype(np.float32)
        after = Step(obs, paid, last, last, terminal, {}, obs if last[0] else {})
        self.controllers[attempt.goal].learn(Move(before, move.decision, after, []))
        if last[0]:
            self._end_attempt(attempt, move, bool(reached[0]), bool(died[0]))
        elif self._starts:
            self._starts.observe_step(attempt.goal, move.after, attempt.is_practice)

    def initial(self, count: int) -> Carry:
        return {}

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        """With saved starts, practice does the exploring, and the attempts that count are played greedily."""
        assert self._attempt and rng
        explores = self._attempt.is_practice or not self._starts
        return Decision(self.controllers[self._attempt.goal].choose(self._own_view(step), explores, rng), carry, {})

    def state_dict(self) -> dict[str, Any]:
        return {
            "controllers": [controller.state_dict() for controller in self.controllers],
            "starts": self._starts.state_dict() if self._starts else None,
            "scores": self.scores.state_dict(),
            "episodes": self._episodes.state_dict(),
            "attempt": asdict(self._attempt) if self._attempt else None,
            "collector": self._collector.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for controller, saved in zip(self.controllers, state["controllers"], strict=True):
            controller.load_state_dict(saved)
        if self._starts:
            self._starts.load_state_dict(state["starts"])
        self.scores.load_state_dict(state["scores"])
        self._episodes.load_state_dict(state["episodes"])
        self._attempt = Attempt(**state["attempt"]) if state["attempt"] else None
        try:
            self._collector.load_state_dict(state["collector"])
        except InexactResume:
            if self._attempt and self._attempt.is_whole:
                self._high.end_episode()
            self._attempt = None
            raise

    def _own_view(self, step: Step) -> Step:
        assert self._attempt
        age = np.array([self._attempt.age])
        return replace(step, obs=self._policy.seen(step.obs, age), first=age == 0, last=age == 0)

    def _begin_episode(self) -> None:
        goal = next((goal for goal, controller in enumerate(self.controllers) if not controller.is_mastered), None)
        start = None
        if self._starts and goal is not None:
            start = self._starts.draw(goal, self.controllers[goal].record.rate)
            if start and start.state is not None:
                self._starts.simulator.start_next_from(start.state)
        with self._run.timer("environment"):
            self._collector.restart()
        if start and goal is not None:
            self._attempt = Attempt(goal, is_whole=False, is_practice=start.is_practice)
        else:
            self._ask_high_level(0, [])

    def _end_attempt(self, attempt: Attempt, move: Move, reached: bool, died: bool) -> None:
        goal = attempt.goal
        controller = self.controllers[attempt.goal]
        goes_on = not (died or move.after.last[0])
        self._attempt = None
        # Reaching again what the episode has already reached, such as a key that is in hand, proves nothing.
        if not attempt.is_practice and goal not in attempt.reached_before:
            if controller.end_attempt(reached):
                name = self._policy.goals[goal].name
                steps = controller.progress.steps
                self._run.say(f"Mastered {name!r} after {steps:,} steps of its own.")
            if self._starts and reached and goes_on:
                self._starts.hand_over(goal + 1)
        if attempt.is_whole:
            done = attempt.reached_before + [goal] * reached
            outcome = AttemptOutcome(goal, reached, died, controller.is_mastered, attempt.reward, move.after)
            may_hand_over = controller.is_mastered or not self._config.in_turn
            if self._high.observe_outcome(outcome) and goes_on and may_hand_over:
                self._ask_high_level(attempt.place + 1, done)
            else:
                self._end_episode(done, *move.episodes)

    def _ask_high_level(self, place: int, reached: list[int]) -> None:
        if (goal := self._high.choose(self._collector.step, place)) is None:
            self._end_episode(reached)
        else:
            self._attempt = Attempt(goal, place=place, reached_before=reached)

    def _end_episode(self, reached: list[int], ended: dict[str, Any] | None = None) -> None:
        """It succeeds if it reached the last sub-goal. `ended` is its tally, if the environment ended it."""
        is_success = len(self.controllers) - 1 in reached
        self.scores.add((ended or self._collector.tally.close(0)) | {"success": is_success})
        self._episodes.add(is_success)
        self._high.end_episode()
