"""Fine-tuning: the on-policy loop on a few tensors, held near the frozen base (DECKARD, arXiv 2301.12050)."""

from dataclasses import dataclass, replace
from typing import Any

from outrider import registry
from outrider.collection.collector import Collector
from outrider.core import archive
from outrider.core.errors import InputError
from outrider.core.protocols import Envs
from outrider.core.settings import as_table, group
from outrider.core.spec import Spec
from outrider.envs.settings import EnvSettings, TaskSettings
from outrider.evaluation.evaluator import Evaluator
from outrider.learners.adapter_ppo import AdapterPPO, TrainedPart
from outrider.learners.kl_penalty import KLPenalty, KLSettings
from outrider.learners.ppo import PPOSettings, check_minibatches
from outrider.policies.adapters.base import ADAPTER_FILE, Base, read_source
from outrider.policies.adapters.policy import AdaptedPolicy
from outrider.policies.adapters.settings import BaseSettings, TuneSettings
from outrider.runtime.run import Result, Run
from outrider.training.learners import MakeLearner, compiler_for
from outrider.training.on_policy import OnPolicyConfig, on_policy_loop
from outrider.training.on_policy_bonuses import OnPolicyBonuses

_PUBLISHED = PPOSettings(rollout_steps=500, epochs=5, lr=1e-4, gamma=0.999, value_coef=1.0)


@dataclass(frozen=True)
class TuningConfig(OnPolicyConfig):
    env: EnvSettings = group(EnvSettings(count=4), "the environment")
    ppo: PPOSettings = group(_PUBLISHED, "the update")
    base: BaseSettings = group(BaseSettings(), "the frozen policy")
    tune: TuneSettings = group(TuneSettings(), "what is trained")
    kl: KLSettings = group(KLSettings(), "the pull towards the base")


def base_source(config: TuningConfig, run: Run) -> dict[str, Any]:
    """From its path, or else trained as the stage `ppo`."""
    settings = config.base
    if not settings.path:
        settings = replace(settings, path=_train_base(config, run))
    return read_source(settings)


def open_base(config: TuningConfig, run: Run, spec: Spec, source: dict[str, Any] | None = None) -> Base:
    return Base(source or base_source(config, run), config.base, spec, config.env.id).to(run.device)


def finetune(config: TuningConfig, run: Run, envs: Envs, policy: AdaptedPolicy, make_ppo: MakeLearner) -> Result:
    """Trains the policy's adapter, writes it to the run's folder, and tests it."""
    network = policy.network
    trained_part = TrainedPart(
        network, replace(envs.spec, action=policy.base.action), has_bonus=config.bonus.kind != "none"
    )
    check_minibatches(config.ppo, envs.count, trained_part.is_recurrent)
    is_small = network.frozen_stages > 0 and not trained_part.is_recurrent
    compiler = compiler_for(make_ppo, run, config.planned_updates if is_small else 0)
    penalty = KLPenalty(policy, config.kl, envs.count)
    ppo = make_ppo(trained_part, config.ppo, run.rng("minibatches"), compiler)
    learner = AdapterPPO(trained_part, ppo, penalty, config.kl.step)
    collector = Collector(envs, policy, run.rng("acting"), run.timer)
    bonuses = OnPolicyBonuses(config.bonus, config.ppo, run, envs.spec)
    evaluator = Evaluator.beside(envs, config, run, policy)
    run.track(kl_penalty=penalty)

    for _ in on_policy_loop(config, run, collector, learner, bonuses, evaluator):
        run.show({"policy/kl_coef": penalty.coef})

    if run.is_writer:
        archive.write(run.folder.path / ADAPTER_FILE, policy.adapter())
    trained_parameters = sum(tensor.numel() for tensor in network.trained().values())
    return evaluator.finish() | {"kl_to_base": penalty.divergence, "trained_parameters": trained_parameters}


def _train_base(config: TuningConfig, run: Run) -> str:
    """Returns the folder of its stage."""
    if not config.base.preset:
        raise InputError(
            "Name the policy to start from: --base RUN, or --base 2x.model --base.weights FILE. "
            "If you have none, --base.preset small first trains one on this environment."
        )
    env = replace(config.env, task=TaskSettings())
    # The preset may derive settings from the environment, and keeps its own number of copies.
    of_env = {name: value for name, value in as_table(env).items() if name != "count"}
    budget = {"steps": config.base.steps} if config.base.steps else {}
    preset = registry.configure("ppo", config.base.preset, settings={"env": of_env} | budget)
    stage = replace(
        preset,
        env=replace(env, count=preset.env.count),
        eval=replace(config.eval, every=0, videos=0),
        **{name: getattr(config, name) for name in ("seed", "device", "threads", "checkpoint")},
    )
    _, folder = run.stage("ppo", stage, registry.find("ppo").train)
    return str(folder)
