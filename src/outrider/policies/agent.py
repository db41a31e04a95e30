"""A trained policy, ready for a Gymnasium loop of the user's own."""

from collections.abc import Callable, Mapping
from functools import cache, reduce
from operator import getitem
from typing import Any, NamedTuple, cast

import numpy as np

from outrider.core import seeds
from outrider.core.errors import InputError
from outrider.core.notes import note
from outrider.core.protocols import Carry, Decision, Envs
from outrider.core.spec import MASK, Spec
from outrider.core.step import Arrays, Step, concatenate
from outrider.envs.backends import atari
from outrider.envs.backends.vector_steps import is_of_sb3
from outrider.envs.infos import batch_facts, batch_infos
from outrider.envs.make import with_history
from outrider.envs.normalisers import freeze_with
from outrider.envs.observation_spaces import assembled
from outrider.envs.spaces import PLAIN
from outrider.envs.trials import TASK
from outrider.envs.wrapping import flatten_in_order, standardised, uncover_mask
from outrider.ops.pixels import grey_resized
from outrider.policies.explaining import Explainer
from outrider.policies.policy_file import PolicyFile
from outrider.viz.mind import Mind

OpenBonus = Callable[[], Callable[[Arrays], float]]


class Moment(NamedTuple):
    """One decision for N slots, and all that the next one needs."""

    carry: Carry
    step: Step
    decision: Decision
    history: Any
    """The state of the wrappers that stack frames and give feedback."""


class Agent:
    """Acts on one environment's own observations and gives that environment's own actions.

    It normalises, stacks frames and remembers as in training. `policy` is the batched policy underneath, for
    use with `make_envs(..., like=agent)`.
    """

    def __init__(
        self, file: PolicyFile, greedy: bool | None = None, seed: int = 0, open_bonus: OpenBonus | None = None
    ) -> None:
        self._open_bonus = open_bonus and cache(open_bonus)
        self.policy = file.policy
        self.config = file.config
        self.spec = file.spec
        self.translator = file.translator
        greedy = file.config.eval.greedy if greedy is None else greedy
        self._greedy = greedy
        self._rng = seeds.stream(seed, "agent")
        self._reads_reward = file.config.env.feedback or getattr(file.policy, "reads_reward", False)
        self._explainer = Explainer(file.policy)
        self._heard: tuple[np.ndarray, list[dict]] | None = None
        self._is_wrapper_prepared = False
        self._prepared_mask: Callable[[], Any] | None = None
        self.reset()

    def prepare(self, env: Any) -> Any:
        """Sets up the wrappers of an environment as they were in training, and returns it.

        Its `NormalizeObservation` gets the policy's statistics and is frozen, and `act` then takes what that gives.
        Its `FlattenObservation` joins the entries in the order that the policy knows, and an action mask that a
        wrapper hides is obeyed. An SB3 `VecEnv` comes back in a wrapper, through which `predict` hears its rewards.
        """
        if is_of_sb3(env):
            from outrider.envs.backends.sb3 import Listened

            return Listened(env, self._hear)
        flatten_in_order(env, self.translator.wrapping.flattened)
        self._prepared_mask = (lambda: env.get_wrapper_attr("action_masks")()) if uncover_mask(env) else None
        statistics = self.translator.statistics
        self._is_wrapper_prepared = statistics.are_gathered and freeze_with(env, statistics)
        return env

    def reset(self, task: str = "") -> None:
        """Call when an episode, or a trial, starts. Name the `task` if training scaled its rewards."""
        self._task = {TASK + task: np.ones(1, bool)} if task else {}
        self._moment: Moment | None = None

    def act(
        self,
        observation: Any,
        *,
        reward: float | None = None,
        info: Mapping[str, Any] | None = None,
        attempt_over: bool = False,
        action_mask: Any = None,
    ) -> Any:
        """The raw `reward` and the `info` are those that came with the observation, and `attempt_over` says that
        the same step ended an attempt of the trial. Only policies that read them need them.
        """
        obs = self._translate(
            observation, (info or {}).get(MASK) if action_mask is None and self.spec.masked else action_mask
        )
        if reward is None and self._reads_reward and self._moment:
            note("This policy reads the previous reward, and takes it for 0. Call act(observation, reward=reward).")
        facts = self._task | {"attempt_over": np.array([attempt_over])}
        step = self._step(obs, np.array([reward or 0]), np.zeros(1, bool), [info or {}], facts)
        with self._explainer.listening():
            self._moment = self._decide(self._moment, step, self._greedy)
        action = self.translator.actions(self._moment.decision.action)[0]
        return self.translator.action_layout.single(action.item() if action.ndim == 0 else action)

    def explain(self) -> Mind:
        """What it had in mind at its last `act`."""
        if not self._moment:
            raise InputError("There is no decision to explain yet. Call act first.")
        return self._explainer.explain(self._moment.carry, self._moment.step, self._moment.decision)

    def predict(
        self,
        observation: Any,
        state: Moment | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        *,
        reward: Any = None,
        action_masks: Any = None,
    ) -> tuple[Any, Moment]:
        """By Stable-Baselines3's convention: actions for one observation or a batch, and the `state` to pass next.

        A policy that reads rewards needs the `reward` that came with the observation, or a `VecEnv` from `prepare`.
        """
        singles, is_batch = self._singles(observation)
        count = len(singles)
        first = np.broadcast_to(state is None or (episode_start is not None and episode_start), count).astype(bool)
        heard, infos = self._heard if state and self._heard and len(self._heard[1]) == count else (None, [{}] * count)
        reward = heard if reward is None else reward
        if reward is None and self._reads_reward and not first.all():
            raise InputError(
                "This policy reads the previous reward. Pass it to predict as reward=, "
                "or give evaluate_policy an SB3 VecEnv that has gone through agent.prepare."
            )
        masks = [None] * count if action_masks is None else np.reshape(action_masks, (count, -1))
        obs = concatenate(list(map(self._translate, singles, masks)))
        step = self._step(obs, np.broadcast_to(0 if reward is None else reward, count), first, infos, {})
        state = self._decide(state, step, deterministic)
        layout = self.translator.action_layout
        actions = layout.executable(state.decision.action)
        if layout.is_nested:
            return layout.own(actions) if is_batch else layout.single(actions[0]), state
        return actions if is_batch else actions[0], state

    def novelty(self, observation: Any) -> float:
        """How new the run's bonus finds it, before any gate or scale. Only comparisons within one run mean anything."""
        if not self._open_bonus:
            raise InputError("This agent has no run to ask. Make it with outrider.load.")
        novelty = self._open_bonus()
        obs = self._translate(observation, np.ones(self.spec.action.width) if self.spec.masked else None)
        return novelty(self._history(Step.start(obs)).reset().obs)

    def _step(self, obs: Arrays, reward: np.ndarray, first: np.ndarray, infos: list[Any], facts: Arrays) -> Step:
        facts = batch_facts(infos) | facts | self.translator.facts(len(first))
        return Step(obs, reward.astype(np.float32), first, first, first, batch_infos(infos), {}, facts)

    def _decide(self, before: Moment | None, step: Step, greedy: bool) -> Moment:
        """`before` stays as it is."""
        if before is None:
            history = self._history(Step.start(step.obs))
            step = history.reset()
            carry = self.policy.initial(len(step.first))
        else:
            history = self._history(step)
            history.load_state_dict(before.history)
            step = history.step(before.decision.action)
            carry = before.decision.carry
        decision = self.policy.act(carry, step, None if greedy else self._rng)
        return Moment(carry, step, decision, history.state_dict())

    def _history(self, step: Step) -> Envs:
        return with_history(cast(Envs, Relay(self.translator.spec, step)), self.config.env)

    def _singles(self, observation: Any) -> tuple[list[Any], bool]:
        """The observations of a batch or the only one, and whether it was a batch."""
        sources = self.translator.sources
        key, source = next(iter(sources.items()))
        entries = {one.path: reduce(getitem, one.path, observation) for one in sources.values()}
        own_axes = 0 if self.spec.obs[key].is_text else len(source.shape)
        if np.ndim(entries[source.path]) <= own_axes or np.shape(entries[source.path]) == atari.SCREEN:
            return [observation], False
        if isinstance(observation, Mapping) and MASK in observation:
            entries[(MASK,)] = observation[MASK]
        return [assembled(dict(zip(entries, row, strict=True))) for row in zip(*entries.values(), strict=True)], True

    def _hear(self, actions: Any, obs: Any, rewards: np.ndarray, dones: np.ndarray, infos: list[dict]) -> np.ndarray:
        self._heard = rewards, infos
        return rewards

    def _translate(self, observation: Any, mask: Any) -> dict[str, np.ndarray]:
        translator = self.translator
        env = self.config.env
        if isinstance(observation, np.ndarray) and observation.shape == atari.SCREEN and atari.game_of(env.id):
            observation = grey_resized(observation, observation, env.atari.size).reshape(
                translator.sources[PLAIN].shape
            )
        row = translator.copy(observation)
        if mask is None and isinstance(observation, dict):
            mask = observation.get(MASK)
        if mask is None and self.spec.masked and self._prepared_mask:
            mask = self._prepared_mask()
        elif mask is None and self.spec.masked and (columns := translator.wrapping.mask_columns):
            mask = row[PLAIN][slice(*columns)]
        if translator.statistics.are_gathered and not self._is_wrapper_prepared:
            row[PLAIN] = self._normalised(row.get(PLAIN))
        if self.spec.masked or mask is not None:
            row[MASK] = translator.mask(mask)
        return translator.observations({key: entry[None] for key, entry in row.items()})

    def _normalised(self, observation: Any) -> np.ndarray:
        if not (standardiser := self.translator.wrapping.standardiser):
            raise InputError(
                "This policy was trained behind NormalizeObservation and further wrappers that change observations. "
                "Wrap your environment as in training, and call agent.prepare(env) before its first reset."
            )
        return standardised(observation, self.translator.statistics.moments[0], standardiser)


class Relay:
    """Stands where the simulator would, and returns the step that it was handed."""

    def __init__(self, spec: Spec, step: Any = None) -> None:
        self.spec = spec
        self.count = len(step.first) if step else 1
        self._step = step

    def reset(self) -> Step:
        return self._step

    def step(self, actions: np.ndarray) -> Step:
        return self._step

    def state_dict(self) -> None:
        pass

    def load_state_dict(self, state: None) -> None:
        pass
