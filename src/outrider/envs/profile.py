"""What a task is like, as far as its spaces and a little random play can tell."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from outrider.core import notes, seeds
from outrider.core.protocols import Envs
from outrider.core.spec import CLOCK, FEEDBACK, MASK, Spec
from outrider.core.step import Step
from outrider.envs.backends.minigrid_batch import is_covered
from outrider.envs.make import make_envs, time_limit, trial_rules
from outrider.envs.settings import EnvSettings
from outrider.envs.symptoms import Fault, Symptoms, declared_space
from outrider.ops.sampling import uniform_actions

_MOST_STEPS = 2_000
_MOST_ATTEMPTS = 20
_ADDED = (FEEDBACK, CLOCK)  # by our wrappers, so they say nothing of the task


@dataclass(frozen=True)
class TaskProfile:
    spec: Spec
    attempts: int
    """In one trial: 1 for plain episodes, and 0 for as many as fit."""
    attempt_steps: int
    """The time limit, or without one the longest attempt that was seen."""
    episode_steps: int
    """The same for a whole trial."""
    reward_size: float
    """The largest absolute reward that was seen, or 0."""
    reward_density: float
    """The share of steps that had a reward."""
    rewards_vary: bool
    can_terminate: bool
    """Whether an episode was seen to end otherwise than at a time limit."""
    only_charges: bool = False
    """Whether it had rewards, and none above 0."""
    shows_flags: bool = False
    """Whether it has vectors, and those held nothing but 0 and 1."""
    faults: tuple[Fault, ...] = ()
    """Those that this play has shown, in an environment that is not our own."""

    @property
    def has_images(self) -> bool:
        return any(entry.kind == "image" for entry in self.spec.obs.values())

    @property
    def is_symbolic(self) -> bool:
        """Whether all that it shows are categories, as in a game of cards."""
        return all(entry.kind == "categories" for key, entry in self.spec.obs.items() if key not in _ADDED)

    @property
    def discount(self) -> float:
        """Its horizon is the episode, but at least 10 steps and at most 100."""
        return round(1 - 1 / min(max(self.episode_steps, 10), 100), 3)

    @property
    def has_distant_ends(self) -> bool:
        """Under `discount`, putting such an end off looks as good as ending well, so a lander learns to hover."""
        return self.can_terminate and self.episode_steps > 300 and self.reward_density > 0.5 and not self.has_images

    @property
    def long_discount(self) -> float:
        """Its horizon is a third of the episode, but at least that of `discount` and at most 333 steps."""
        return max(self.discount, min(round(1 - 3 / self.episode_steps, 3), 0.997))


def profile(settings: EnvSettings) -> TaskProfile:
    """It plays training tasks from a fixed seed, so every seed of a run gets the same answer."""
    with notes.listening(lambda text: None), closing(one_env(settings)) as envs:
        symptoms = Symptoms(envs, seeds.stream(0, "profile"))
        lengths, rewards, can_terminate, shows_flags = _play(envs.spec, symptoms.play)
        is_foreign = declared_space(envs) is not None and not settings.id.startswith("outrider/")
        faults = symptoms.faults() if is_foreign else []
        attempt_steps = time_limit(envs, settings) or _longest(lengths)
    rules = trial_rules(settings)
    of_attempts = rules.attempts * attempt_steps + max(rules.attempts - 1, 0) * (rules.boundary == "idle")
    episode_steps = min(limit for limit in (of_attempts, rules.steps) if limit)
    return TaskProfile(
        spec=envs.spec,
        attempts=rules.attempts,
        attempt_steps=min(attempt_steps, episode_steps),
        episode_steps=episode_steps,
        reward_size=float(np.abs(rewards).max()),
        reward_density=float(np.mean(rewards != 0)),
        rewards_vary=bool(np.ptp(rewards)),
        can_terminate=can_terminate,
        only_charges=bool(rewards.any() and rewards.max() <= 0),
        shows_flags=shows_flags,
        faults=tuple(faults),
    )


def mission_tells_something(settings: EnvSettings) -> bool:
    """Whether it is a text that differs between episodes, and not that of a maze with a single goal or prize."""
    if is_covered(settings.id):
        return False
    with notes.listening(lambda text: None), closing(one_env(replace(settings, mission="read"))) as envs:
        if "mission" not in envs.spec.obs:
            return False
        return len({envs.reset().obs["mission"].tobytes() for _ in range(_MOST_ATTEMPTS)}) > 1


def times_paid(settings: EnvSettings, steps: int) -> int:
    """How many rewards above 0 so many steps of random play meet."""
    with notes.listening(lambda text: None), closing(one_env(settings)) as envs:
        return sum(int(step.reward[0] > 0) for step in islice(_random_steps(envs), steps))


def one_env(settings: EnvSettings) -> Envs:
    return make_envs(replace(settings, count=1, workers=min(settings.workers, 1)), seed=0)


def _random_steps(envs: Envs) -> Iterator[Step]:
    rng = seeds.stream(0, "profile")
    step = envs.reset()
    while True:
        step = envs.step(uniform_actions(envs.spec.action, 1, step.obs.get(MASK), rng))
        yield step


def _play(spec: Spec, play: Callable[[], Step]) -> tuple[list[int], np.ndarray, bool, bool]:
    """The attempts' lengths, of which the last is unfinished; every reward; `can_terminate` and `shows_flags`."""
    lengths = [0]
    rewards: list[float] = []
    can_terminate = False
    vectors = [key for key, entry in spec.obs.items() if entry.kind == "vector" and key not in _ADDED]
    shows_flags = bool(vectors)
    while len(rewards) < _MOST_STEPS and len(lengths) <= _MOST_ATTEMPTS:
        step = play()
        rewards.append(step.reward[0])
        lengths[-1] += 1
        can_terminate |= bool(step.terminal[0])
        shows_flags = shows_flags and all(((step.obs[key] == 0) | (step.obs[key] == 1)).all() for key in vectors)
        if step.last[0] or step.facts.get("attempt_over", step.last)[0]:
            lengths.append(0)
    return lengths, np.array(rewards), can_terminate, shows_flags


def _longest(lengths: list[int]) -> int:
    """Lengths that vary are rounded up to a power of two, since longer ones will come."""
    longest = max(lengths)
    return longest if set(lengths[:-1]) == {longest} else 1 << (longest - 1).bit_length()
