"""State relabelling: attaching a trained VAE's beliefs to logged states, and BOReL's stage `relabel`."""

from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from outrider.core.errors import InputError
from outrider.core.notes import warn
from outrider.core.settings import group, setting
from outrider.data.dataset_writer import DatasetWriter
from outrider.envs.spaces import PLAIN
from outrider.methods.borel.flat import hyper_spec
from outrider.methods.borel.mixed_logs import MixedLogs, StageOnLogs
from outrider.methods.borel.searches import EarlierSearches
from outrider.methods.borel.settings import BeliefRewardSettings
from outrider.methods.borel.trial_logs import DATASET, FLAT, TrialLogs
from outrider.methods.borel.vae import VAE
from outrider.nets.layers import array
from outrider.runtime import signals
from outrider.runtime.run import Result, Run

_TRIALS_AT_ONCE = 128
_BELIEF_TOLERANCE = 0.01


@torch.no_grad()
def with_beliefs(logs: TrialLogs, vae: VAE, rewards: BeliefRewardSettings, visited: Tensor | None = None) -> TrialLogs:
    """Each observation followed by the belief held on seeing it. The encoder always reads the reward that was paid."""
    steps = vae.steps(logs)
    reward = logs.reward
    memories = vae.encoder.memories(steps, visited)
    if rewards.source == "decoder":
        beliefs = vae.encoder.belief(memories)
        held = beliefs[:-1] if rewards.belief == "before" else beliefs[1:]
        reward = array(vae.expected_rewards(held, steps, rewards.samples)).T
    elif rewards.source == "oracle":
        reward = vae.family.batched.expected_rewards(logs.obs, logs.reward)  # type: ignore[union-attr]
    shown = array(vae.encoder.shown(memories, torch.cat([steps.obs[:1], steps.next_obs]))).swapaxes(0, 1)
    return replace(logs, obs=np.concatenate([logs.obs, shown], axis=2), reward=reward)


@dataclass(frozen=True)
class RelabelStage(StageOnLogs):
    belief_reward: BeliefRewardSettings = group(BeliefRewardSettings(), "expected rewards in place of those paid")
    relabelled: bool = setting(False, "the logs hold their beliefs already")


def relabel(config: RelabelStage, run: Run, source: MixedLogs, vae: VAE) -> Result:
    """One pass of the frozen encoder. If it is stopped, it is done again."""
    tasks = source.tasks.tolist()
    about = {"beliefs": vae.settings.shown, "env": {"id": config.env.id}, FLAT: True}
    spec = hyper_spec(vae.family.spec, vae.settings.shown)
    has_searches = config.mix.searched and vae.settings.places and not config.relabelled
    searches = EarlierSearches(source.mixed, vae, config.mix.searched, run.rng("searches")) if has_searches else None
    with signals.immediate(), closing(DatasetWriter(run.folder.path / DATASET, spec, about=about)) as writer:
        for start in range(0, len(source.mixed), _TRIALS_AT_ONCE):
            part = source.mixed[start : start + _TRIALS_AT_ONCE].trimmed()
            if not config.relabelled:
                visited = searches.draw(part.task) if searches else None
                part = with_beliefs(part, vae, config.belief_reward, visited)
            part.write(writer, spec, tasks)
        writer.publish()
    return {"env": config.env.id, "eval": {}}


def check_beliefs(source: MixedLogs, vae: VAE) -> None:
    """At test time the policy is shown the beliefs of this VAE, so it should learn from no others."""
    dataset = source.dataset
    if dataset.header.get("beliefs", 0) != vae.settings.shown:
        raise InputError(f"The states of {dataset.path} hold no beliefs of the VAE's size. Leave out --relabelled.")
    logs = source.sample()
    bare = replace(logs, obs=logs.obs[..., : vae.family.spec.obs[PLAIN].size])
    encoded = with_beliefs(bare, vae, BeliefRewardSettings())
    if (difference := np.abs(encoded.obs - logs.obs)[:, 1:][logs.is_real].max()) > _BELIEF_TOLERANCE:
        warn(
            f"The dataset's beliefs differ by up to {difference:.2g} from those of the pretrained VAE, "
            "which the policy will be tested with. Without --relabelled, they are computed anew."
        )
