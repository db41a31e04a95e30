"""Training one sub-policy, as a stage."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from outrider.core import seeds
from outrider.core.protocols import Carry, Decision, named, within
from outrider.core.settings import setting
from outrider.core.spec import MASK
from outrider.core.step import Step
from outrider.methods.deckard.planner import ancestors
from outrider.methods.deckard.settings import DeckardConfig
from outrider.methods.deckard.skills import DeckardPolicy
from outrider.policies.adapters.policy import AdaptedPolicy
from outrider.runtime.run import Result, Run
from outrider.training.envs import training_envs
from outrider.training.finetuning import TuningConfig, finetune
from outrider.training.learners import MakeLearner
from outrider.viz.mind import Mind

_HELPER = "helper."


@dataclass(frozen=True)
class SkillStage(TuningConfig):
    inputs: str = setting("", "the digest of the base")


class SubPolicyInTraining(AdaptedPolicy):
    """Nothing is handed to it: in each episode the sub-policies so far first make the tool that its item needs.

    On those steps its mask leaves one choice, so that they move neither its policy nor its divergence.
    """

    helper: DeckardPolicy

    def initial(self, count: int) -> Carry:
        return super().initial(count) | named(_HELPER, self.helper.initial(count))

    def act(self, carry: Carry, step: Step, rng: np.random.Generator | None) -> Decision:
        helper = self.helper
        spec = self.base.action
        count = len(step.first)
        helpers = helper.act(within(_HELPER, carry), step, rng)
        is_ours = np.array([pursuit.sought == helper.target for pursuit in helper.pursuits(helpers.carry)])
        one_choice = np.isin(np.arange(spec.width), spec.offsets)
        mask = np.where(is_ours[:, None], helper.skills.mask(step, spec), one_choice)
        ours = super().act(carry, replace(step, obs=step.obs | {MASK: mask}), rng)
        learned_parts = len(helper.skills.world.learned)
        action = helpers.action.reshape(count, -1)
        action[is_ours, :learned_parts] = ours.action.reshape(count, -1)[is_ours, :learned_parts]
        return Decision(action.reshape(helpers.action.shape), ours.carry | named(_HELPER, helpers.carry), ours.extras)

    def explain(self, carry: Carry, step: Step, decision: Decision) -> Mind:
        return self.helper.explain({}, step, decision._replace(carry=within(_HELPER, decision.carry)))


def train_skill(
    config: DeckardConfig, run: Run, policy: DeckardPolicy, make_ppo: MakeLearner, item: str
) -> tuple[Result, Path]:
    """A finished stage returns at once, and one that was cut off goes on."""
    assert policy.skills.base is not None
    skill = config.skills
    task = replace(config.env.task, spec=item, enough=skill.enough, steps=skill.episode_steps)
    shared = ("device", "threads", "checkpoint", "base", "tune", "kl", "bonus", "learner")
    world = policy.skills.world
    tools = set(ancestors(world, policy.verified, item)[1:]) & set(world.tools)
    steps = round(skill.steps * skill.growth ** len(tools))
    anneal_steps = config.ppo.anneal_steps or (steps if config.ppo.final_lr else 0)
    stage = SkillStage(
        seed=seeds.derive(config.seed, "stage", item),
        steps=steps,
        env=replace(config.env, count=skill.count, kwargs=config.env.kwargs | skill.kwargs, task=task),
        eval=replace(config.eval, every=0, videos=0, episodes=config.eval.validation_episodes),
        log=replace(config.log, every=max(steps // 10, 1), wandb="", source=False, source_files=()),
        ppo=replace(config.ppo, anneal_steps=anneal_steps),
        inputs=policy.skills.base.digest,
        **{name: getattr(config, name) for name in shared},
    )
    work = partial(_train, replace(config, target=item), policy, make_ppo)
    return run.stage(f"gather-{item}", stage, work)


def _train(parent: DeckardConfig, policy: DeckardPolicy, make_ppo: MakeLearner, config: SkillStage, run: Run) -> Result:
    assert policy.skills.base is not None
    envs = training_envs(config, run)
    sub_policy = SubPolicyInTraining(config.base, config.tune, envs.spec, config.env.id)
    sub_policy.helper = DeckardPolicy(parent, envs.spec).on(policy.skills, policy.verified)
    return finetune(config, run, envs, sub_policy.on(policy.skills.base), make_ppo)
