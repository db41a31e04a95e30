"""Any Gymnasium environment as a batch, stepped in this process."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from outrider.core import notes
from outrider.core.errors import InexactResume, InputError, Unrepeatable
from outrider.core.seeds import derive, stream
from outrider.core.spec import MASK
from outrider.core.step import Arrays, Step
from outrider.envs.backends.gym_calls import as_five, batch_rewards, checked_reset, declared_limit
from outrider.envs.backends.outcomes import Outcomes
from outrider.envs.gym_trials import keeping_task, members_of
from outrider.envs.infos import FACTS, Facts, batch_facts, batch_infos, facts_of
from outrider.envs.normalisers import Moments, Normalisers, Statistics
from outrider.envs.observation_spaces import space_at
from outrider.envs.origins import Origin, is_wide
from outrider.envs.settings import EnvSettings
from outrider.envs.spaces import PLAIN, Translator
from outrider.envs.wrapping import Wrapping, flatten_in_order, uncover_mask
from outrider.ops.sampling import uniform_actions

MAX_LOGGED_ACTIONS = 200_000
"""An episode longer than this is not logged further, so that one without an end takes no growing memory."""
_UNREPEATABLE = "the environment does not repeat an episode from its seed and actions"


def digest(obs: Arrays) -> str:
    return hashlib.blake2b(b"".join(obs[key].tobytes() for key in sorted(obs)), digest_size=8).hexdigest()


class GymEnvs:
    """Each episode gets a seed of its own, so a resume needs to replay only the episodes in progress."""

    def __init__(
        self,
        make: Callable[[], gymnasium.Env],
        settings: EnvSettings,
        seed: int,
        slots: Sequence[int],
        like: Translator | None = None,
    ) -> None:
        self.count = len(slots)
        self._settings = settings
        self._seeds = [derive(seed, slot) for slot in slots]
        self._envs = [make() for _ in slots]
        self._refuse_shared(self._envs)
        for env in self._envs:
            flatten_in_order(env, like.wrapping.flattened if like else [])
            self._has_hidden_mask = settings.action_masks and uncover_mask(env)
        self._normalisers = [Normalisers(env) for env in self._envs]
        self._episodes = [-1] * self.count
        self._actions: list[list[Any]] = [[] for _ in slots]
        self._rows: list[Arrays] = [{} for _ in slots]
        self.observations: list[Any] = [None] * self.count
        """As the environments gave them. They are not copies."""
        self._starts: list[np.ndarray | None] = [None] * self.count
        self._next_start: np.ndarray | None = None
        self._tasks: list[int] = []
        self._seconds = 0.0
        self._steps = 0
        self._renders = self._envs[0].render_mode == "rgb_array"
        own = self._own_translator(derive(seed, "probe") >> 32)
        self.translator = own.like(like) if like else own
        self.spec = self.translator.spec

    @property
    def action_names(self) -> list[str]:
        """By Atari's convention or by MiniGrid's."""
        env = self._envs[0]
        if env.has_wrapper_attr("get_action_meanings"):
            return [str(name).lower() for name in env.get_wrapper_attr("get_action_meanings")()]
        return list(getattr(getattr(env.unwrapped, "actions", None), "__members__", ()))

    @property
    def time_limit(self) -> int:
        return max(map(declared_limit, members_of(self._envs[0])))

    def task_names(self) -> list[str]:
        """Call it before `reset`."""
        env = self._envs[0]
        return env.get_wrapper_attr("named_tasks")() if env.has_wrapper_attr("named_tasks") else []

    def offered(self, name: str) -> Any:
        """The first environment's attribute of this name, from under any wrappers. None if it has none."""
        env = self._envs[0]
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None

    def keep_tasks(self, tasks: np.ndarray) -> None:
        """Each slot plays only the task of its seed here. Call `reset` next."""
        self._tasks = tasks.tolist()
        self._envs = [keeping_task(env, task) for env, task in zip(self._envs, self._tasks, strict=True)]

    def check_apart_from(self, other: "GymEnvs") -> None:
        self._refuse_shared([*self._envs, *other._envs])

    @property
    def wide_entries(self) -> dict[str, np.dtype]:
        """The vectors whose declared type has values that float32 cannot tell apart."""
        space = self._envs[0].observation_space
        vectors = [key for key, entry in self.spec.obs.items() if entry.kind == "vector"]
        types = {key: np.dtype(space_at(space, self.translator.sources[key].path).dtype) for key in vectors}
        return {key: dtype for key, dtype in types.items() if is_wide(dtype)}

    def play_at_random(self, episode: int, step: int) -> tuple[Arrays, bool]:
        """One step of the first slot, of which step 0 is the reset: its observation, and whether the episode is over.

        The seeds are fixed, so that every run sees the same. Call `reset` afterwards.
        """
        if not step:
            self._observe(0, *checked_reset(self._envs[0], derive(0, "random play", episode) >> 32))
            return self._rows[0], False
        mask = self._rows[0][MASK][None] if self.spec.masked else None
        action = uniform_actions(self.spec.action, 1, mask, stream(0, "random play", episode, step))
        own = self.translator.actions(action)
        _, terminated, truncated, _ = self._advance(0, own.item() if own.ndim == 1 else own[0])
        return self._rows[0], bool(terminated or truncated)

    def use_origins(self, found: dict[str, Origin]) -> None:
        self.translator = self.translator.with_origins(found)

    def use_statistics(self, moments: list[Moments], learns: bool) -> None:
        for normalisers in self._normalisers:
            normalisers.use(moments, learns)

    def seen_by_normalisers(self) -> list[list[np.ndarray]]:
        """Since `use_statistics`: for each `NormalizeObservation`, the observations of all its copies."""
        copies = zip(*(normalisers.running for normalisers in self._normalisers), strict=True)
        return [[row for running in of_one for row in running.seen] for of_one in copies]

    @property
    def can_save_states(self) -> bool:
        return self._envs[0].has_wrapper_attr("save_state")

    def save_state(self) -> np.ndarray:
        """Slot 0's, from an environment that has this method and takes `reset(options={"state": ...})`."""
        return np.array(self._envs[0].get_wrapper_attr("save_state")())

    def start_next_from(self, state: np.ndarray) -> None:
        """The next `reset` begins there, with a seed of its own."""
        self._next_start = state

    def reset(self) -> Step:
        infos = [self._begin(slot, self._next_start) for slot in range(self.count)]
        self._next_start = None
        return Step.start(self._batch(self._rows), batch_infos(infos))

    def step(self, actions: np.ndarray) -> Step:
        started = time.perf_counter()
        rewards = []
        lasts = []
        terminals = []
        infos = []
        finals = []
        native = self.translator.actions(actions)
        for slot, action in enumerate(native.tolist() if native.shape == (self.count,) else native):
            reward, terminated, truncated, info = self._advance(slot, action)
            last = bool(terminated or truncated)
            if last:
                finals.append(self._rows[slot])
                info = self._final_info(slot, info)
                self._begin(slot)
            rewards.append(reward)
            lasts.append(last)
            terminals.append(bool(terminated))
            infos.append(info)
        ended = np.array(lasts)
        has_info = any(infos)
        step = Step(
            self._batch(self._rows),
            batch_rewards(rewards),
            ended,
            ended,
            np.array(terminals),
            batch_infos(infos) if has_info else {},
            self._batch(finals) if finals else {},
            (batch_facts(infos) if has_info else {}) | self.translator.facts(self.count),
        )
        self._seconds += time.perf_counter() - started
        self._steps += self.count
        return step

    def step_into(self, actions: list[Any], outcomes: Outcomes, now: int) -> tuple[Arrays, Arrays] | None:
        """A leaner `step`, for the environment's own actions and one unmasked vector. It writes row `now`.

        Returns the info and the facts, if an environment has anything to say.
        """
        started = time.perf_counter()
        obs = outcomes.obs[now]
        reached = outcomes.reached[now]
        rewards = outcomes.reward[now]
        has_origin = bool(self.translator.origins)
        infos = []
        for slot, action in enumerate(actions):
            observation, reward, terminated, truncated, info = self._step_one(slot, action)
            row = self._rows[slot] = self.translator.copy(observation)
            reached[slot] = obs[slot] = self.translator.measured(PLAIN, row[PLAIN]) if has_origin else row[PLAIN]
            rewards[slot] = reward if type(reward) is float else batch_rewards([reward])[0]
            if terminated or truncated:
                outcomes.last[now, slot] = True
                outcomes.terminal[now, slot] = bool(terminated)
                if info or now == len(outcomes.last) - 1:  # the last step is kept, and must be whole
                    info = self._final_info(slot, info)
                self._begin(slot)
                start = self._rows[slot][PLAIN]
                obs[slot] = self.translator.measured(PLAIN, start) if has_origin else start
            infos.append(info)
        self._seconds += time.perf_counter() - started
        self._steps += self.count
        return (batch_infos(infos), batch_facts(infos)) if any(infos) else None

    def render(self) -> np.ndarray | None:
        return np.array(self._envs[0].render()) if self._renders else None

    def close(self) -> None:
        for env in self._envs:
            env.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes": list(self._episodes),
            "actions": [np.array(actions) for actions in self._actions],
            "starts": list(self._starts),
            "tasks": self._tasks,
            "digests": [digest(row) for row in self._rows],
            "replay_seconds": sum(map(len, self._actions)) * self._seconds / max(self._steps, 1),
            "normalisers": [normalisers.state_dict() for normalisers in self._normalisers if normalisers],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["tasks"]:
            self.keep_tasks(np.array(state["tasks"]))
        kept = list(zip(filter(None, self._normalisers), state["normalisers"], strict=False))
        for normalisers, saved in kept:
            normalisers.before_replay(saved)
        try:
            self._replay(state)
        finally:
            for normalisers, saved in kept:
                normalisers.after_replay(saved)
            self._episodes = list(state["episodes"])

    def _replay(self, state: dict[str, Any]) -> None:
        if state["replay_seconds"] > self._settings.resume_seconds:
            raise InexactResume("replaying the open episodes would take longer than env.resume_seconds")
        if any(self._normalisers) and not state["normalisers"]:
            raise InexactResume("the checkpoint lacks the statistics of the environment's normalising wrapper")
        advance = notes.progress("Replaying the open episodes", sum(map(len, state["actions"])))
        for slot, actions in enumerate(state["actions"]):
            if len(actions) >= MAX_LOGGED_ACTIONS:
                raise InexactResume(f"an open episode is longer than {MAX_LOGGED_ACTIONS:,} steps")
            self._episodes[slot] = state["episodes"][slot] - 1
            self._begin(slot, state["starts"][slot])
            for action in actions.tolist() if actions.ndim == 1 else actions:
                if self._is_illegal(slot, action) or any(self._advance(slot, action)[1:3]):
                    raise Unrepeatable(_UNREPEATABLE)
                advance()
            if digest(self._rows[slot]) != state["digests"][slot]:
                raise Unrepeatable(_UNREPEATABLE)

    def _own_translator(self, seed: int) -> Translator:
        env = self._envs[0]
        normalisers = self._normalisers[0]
        normalisers.begin_probe()
        observation, info = checked_reset(env, seed)
        masked = self._settings.action_masks and self._find_mask(0, observation, info) is not None
        plain = Translator.of(env.observation_space, env.action_space, masked, self._settings)
        wrapping = Wrapping.of(env, normalisers.confirmed_standardiser(observation))
        statistics = Statistics([running.initial for running in normalisers.running])
        normalisers.use(statistics.moments, learns=True)
        return Translator(plain.spec, plain.sources, plain.action_layout.root, wrapping, statistics)

    def _find_mask(self, slot: int, observation: Any, info: Mapping[str, Any]) -> Any:
        """The three conventions: in the observation (PettingZoo), in the info (Gymnasium), a method (SB3)."""
        if isinstance(observation, Mapping) and MASK in observation and not self._has_hidden_mask:
            return observation[MASK]
        if MASK in info:
            return info[MASK]
        env = self._envs[slot]
        return env.get_wrapper_attr("action_masks")() if env.has_wrapper_attr("action_masks") else None

    def _refuse_shared(self, envs: Sequence[gymnasium.Env]) -> None:
        owned = [{id(member.unwrapped) for member in members_of(env)} for env in envs]
        if len(set().union(*owned)) < sum(map(len, owned)):
            raise InputError(f"{self._settings.id} returns the same environment every time. It must make a new one.")

    def _final_info(self, slot: int, info: Mapping[str, Any]) -> Mapping[str, Any]:
        """A copy, since the reset that follows may write to the environment's own arrays."""
        facts = Facts(facts_of(info), episode_seed=self._episode_seed(slot))
        if self._renders and slot == 0:
            facts["final_frame"] = self.render()
        copied = {key: np.array(value) if isinstance(value, np.ndarray) else value for key, value in info.items()}
        return copied | {FACTS: facts}

    def _is_illegal(self, slot: int, action: Any) -> bool:
        """A replay that has gone astray must not hand the environment an action that it forbids."""
        if not self.spec.masked:
            return False
        layout = self.translator.action_layout
        ours = np.array([action]) if layout.is_nested else layout.ours(np.array([action]))
        return not self.spec.action.allowed(ours, self._rows[slot][MASK][None])[0]

    def _episode_seed(self, slot: int) -> int:
        return derive(self._seeds[slot], self._episodes[slot]) >> 32  # many simulators take only 31 bits

    def _begin(self, slot: int, start: np.ndarray | None = None) -> Mapping[str, Any]:
        self._episodes[slot] += 1
        self._actions[slot] = []
        self._starts[slot] = start
        self._normalisers[slot].begin_episode()
        observation, info = checked_reset(self._envs[slot], self._episode_seed(slot), start)
        self._observe(slot, observation, info)
        return info

    def _advance(self, slot: int, action: Any) -> tuple[Any, Any, Any, Mapping[str, Any]]:
        observation, reward, terminated, truncated, info = self._step_one(slot, action)
        self._observe(slot, observation, info, ended=terminated or truncated)
        return reward, terminated, truncated, info

    def _step_one(self, slot: int, action: Any) -> Any:
        """Gymnasium's five values."""
        if len(logged := self._actions[slot]) < MAX_LOGGED_ACTIONS:
            logged.append(action.copy() if type(action) is np.ndarray else action)
        layout = self.translator.action_layout
        result = self._envs[slot].step(layout.single(action) if layout.is_nested else action)
        return result if len(result) == 5 and type(result[4]) is dict else as_five(result)

    def _observe(self, slot: int, observation: Any, info: Mapping[str, Any], ended: bool = False) -> None:
        self.observations[slot] = observation
        row = self._rows[slot] = self.translator.copy(observation)
        if self.spec.masked:
            row[MASK] = self.translator.mask(self._find_mask(slot, observation, info), is_final=ended)

    def _batch(self, rows: list[Arrays]) -> Arrays:
        return self.translator.observations({key: np.array([row[key] for row in rows]) for key in rows[0]})
