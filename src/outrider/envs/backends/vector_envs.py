"""The user's own Gymnasium `VectorEnv` as a back end."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from gymnasium.vector import VectorEnv

from outrider.core.notes import note
from outrider.core.seeds import derive
from outrider.core.spec import MASK
from outrider.core.step import Arrays, Step, concatenate, select
from outrider.envs.backends.replayed import ReplayedEnvs
from outrider.envs.backends.vector_steps import VectorSteps, check_layers, has_mask
from outrider.envs.origins import Origin, is_wide, origins_of
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import Translator
from outrider.ops.sampling import uniform_actions

_STEPS_FOR_ORIGINS = 16
_ARRAYS = ("reward", "first", "last", "terminal")
_TABLES = ("obs", "info", "facts")


class VectorEnvs(ReplayedEnvs):
    """`first` is one that `make` has made. Where its size is not `env.count`, it takes several, or some slots idle."""

    name = "the vector environment"

    def __init__(
        self, first: VectorEnv, make: Callable[[], VectorEnv], settings: EnvSettings, seed: int, like: Translator | None
    ) -> None:
        check_layers(first)
        self._make = make
        self._unused = [first]
        self.observation_space = first.single_observation_space
        observation, info = first.reset(seed=0)
        masked = settings.action_masks and has_mask(observation, info)
        own = Translator.of(self.observation_space, first.single_action_space, masked, settings)
        self.use(own if like else own.with_origins(_origins(first, own)), like)
        super().__init__(settings, seed)

    def describe(self) -> None:
        """What a run should know before it trains on them."""
        part = self._parts[0]
        note(
            "A resume replays the vector environment from its start. That is exact for the first "
            f"{self._settings.resume_seconds:g} seconds of stepping (env.resume_seconds); later, fresh episodes start."
        )
        if part.ends_late:
            note("It resets only in its next step, so each episode ends with an idle step that pays nothing.")
        if idle := -self.count % part.env.num_envs:
            note(f"{idle} of its slots idle. Let its factory take num_envs, or set --env.count {self.count + idle}.")

    def is_ending(self, slot: int) -> bool:
        """Whether it shows a final observation, and its next step only waits."""
        part, place = divmod(slot, self._parts[0].env.num_envs)
        return self._parts[part].ends_late and bool(self._parts[part].before.last[place])

    def render(self) -> np.ndarray | None:
        env = self._parts[0].env
        return np.array(env.render()[0]) if env.render_mode == "rgb_array" else None  # type: ignore[index]

    def close(self) -> None:
        for part in self._parts:
            part.env.close()

    def _create(self) -> None:
        envs = [self._unused.pop() if self._unused else self._make()]
        while len(envs) * envs[0].num_envs < self.count:
            envs.append(self._make())
        self._parts = [VectorSteps(env, self.translator) for env in envs]

    def _reset(self) -> Step:
        seed = derive(self._seed, self._generation, len(self._resets))
        return self._joined([part.reset(derive(seed, place) >> 33) for place, part in enumerate(self._parts)])

    def _step(self, actions: np.ndarray) -> Step:
        size = self._parts[0].env.num_envs
        if idle := -self.count % size:
            actions = np.concatenate([actions, self._idle_actions(idle, actions)])
        steps = [part.step(actions[place * size :][:size]) for place, part in enumerate(self._parts)]
        return self._joined(steps)

    def _idle_actions(self, count: int, actions: np.ndarray) -> np.ndarray:
        if not self.spec.masked:
            return actions[:1].repeat(count, axis=0)
        return uniform_actions(self.spec.action, count, self._masks[-count:], np.random.default_rng(0))

    def _joined(self, steps: Sequence[Step]) -> Step:
        step = steps[0] if len(steps) == 1 else _end_to_end(steps)
        self._masks = step.obs.get(MASK, step.last)
        step = step if len(step.last) == self.count else _first_slots(step, self.count)
        return replace(step, facts=step.facts | self.translator.facts(self.count)) if self.translator.origins else step


def _end_to_end(steps: Sequence[Step]) -> Step:
    def with_all_entries(parts: list[Arrays]) -> Arrays:
        blank = {key: np.zeros_like(values) for part in parts for key, values in part.items()}
        return concatenate([blank | part for part in parts])

    flat = {name: np.concatenate([getattr(step, name) for step in steps]) for name in _ARRAYS}
    named = {name: with_all_entries([getattr(step, name) for step in steps]) for name in _TABLES}
    finals = [step.final_obs for step in steps if step.final_obs]
    return replace(steps[0], **flat, **named, final_obs=concatenate(finals) if finals else {})  # type: ignore[arg-type]


def _first_slots(step: Step, count: int) -> Step:
    ends = int(step.last[:count].sum())
    flat = {name: getattr(step, name)[:count] for name in _ARRAYS}
    named = {name: select(getattr(step, name), slice(count)) for name in _TABLES}
    return replace(step, **flat, **named, final_obs=select(step.final_obs, slice(ends)) if ends else {})  # type: ignore[arg-type]


def _origins(env: VectorEnv, translator: Translator) -> dict[str, Origin]:
    """From a few random steps. Those could break a mask, so with one the starts must do."""
    seen = [translator.pick(env.reset(seed=0)[0])]
    vectors = [key for key, entry in translator.spec.obs.items() if entry.kind == "vector"]
    wide = [key for key in vectors if is_wide(np.asarray(seen[0][key]).dtype)]
    steps = _STEPS_FOR_ORIGINS if wide and not translator.spec.masked else 0
    env.action_space.seed(0)
    seen = [{key: np.array(seen[0][key]) for key in wide}]
    for _ in range(steps):
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        seen.append({key: np.array(translator.pick(observation)[key]) for key in wide})
        if np.any(terminated) or np.any(truncated):
            break
    return origins_of(concatenate(seen))
