"""The loop that Skipper and LEAP both run."""

from typing import Any

from outrider.collection.collector import Collector, rounds_per_iteration
from outrider.config import Method
from outrider.core.protocols import Split
from outrider.core.step import Arrays
from outrider.evaluation.evaluator import Evaluator
from outrider.methods.skipper.diagnostics import estimator_errors, generator_figures, openings, warn_of_collapse
from outrider.methods.skipper.generator import GeneratorLearner
from outrider.methods.skipper.hindsight import HindsightReplay, OpenEpisodes
from outrider.methods.skipper.policy import PlanningExplorer, PlanningPolicy
from outrider.methods.skipper.pretraining import load_generator, pretrain, update_generator
from outrider.methods.skipper.settings import LeapConfig, PlanningConfig, SkipperConfig
from outrider.methods.skipper.state_spaces import check_in_play
from outrider.methods.skipper.suppression import imagined_targets
from outrider.nets.layers import array
from outrider.ops.schedules import crossed
from outrider.runtime.run import Result, Run
from outrider.training.envs import training_envs
from outrider.training.learners import compiler_for, learner_factory
from outrider.training.off_policy import off_policy_loop

_DIAGNOSED_LAYOUTS = 64


def train(config: SkipperConfig | LeapConfig, run: Run, method: Method) -> Result:
    check_in_play(config)
    max_edge = config.plan.max_edge
    envs = training_envs(config, run)
    policy = method.make_policy(config, envs.spec).to(run.device)
    evaluator = Evaluator.beside(envs, config, run, policy)
    first_stage = {}
    generator_learner = None
    if policy.generator is not None:
        if config.pretrain.steps:
            first_stage = {"pretrain": pretrain(config, run, policy.generator)}
        elif config.generator.start_from:
            load_generator(policy.generator, config.generator.start_from)
        if config.generator.every:
            generator_learner = GeneratorLearner(policy.generator, config.generator)
    if config.pretrain.only:
        return {"env": config.env.id, "eval": {}} | first_stage

    steps = config.collect_steps * envs.count
    make_learner = learner_factory(config, method)
    compiler = compiler_for(make_learner, run, config.steps // steps * config.updates)
    learner = make_learner(policy.estimators, config.update, compiler)
    explorer = PlanningExplorer(policy, envs.spec.action, envs.count, config.explore, greedy=True)
    collector = Collector(envs, explorer, run.rng("acting"), run.timer)
    replay = HindsightReplay(policy.space, config.replay, config.hindsight, run.rng("replay"))
    episodes = OpenEpisodes(policy.space, envs.count, replay)
    run.track(learner=learner, generator_learner=generator_learner, explorer=explorer)
    run.track(collector=collector, replay=replay, episodes=episodes)

    def play() -> bool:
        is_warm_up = run.env_steps < config.explore.random_steps
        for move in collector.moves(config.collect_steps):
            episodes.add(move)
        run.count(steps)
        return not is_warm_up and replay.size > 0

    def learn() -> None:
        for _ in range(config.updates):
            index, weight = replay.sampler.draw(config.update.batch_size, run.env_steps)
            rows = replay.read(index)
            imagined = imagined_targets(policy, rows, config.update, run.rng("imagining"))
            metrics, errors = learner.update(rows, weight, imagined)
            replay.sampler.update_priorities(index, array(errors))
            if generator_learner and run.updates % config.generator.every == 0:
                metrics |= update_generator(generator_learner, rows, run.device)[0]
            run.log(metrics)
            run.count(updates=1)

    rounds = rounds_per_iteration(steps)
    for _ in off_policy_loop(run, evaluator, play, learn, rounds):
        run.show(collector.scores.metrics() | {"explore/epsilon": explorer.epsilon, "replay/rows": replay.size})
        if policy.space.has_oracle and crossed(config.eval.every, run.env_steps - rounds * steps, run.env_steps):
            with run.timer("validation"):
                figures = _diagnose(policy, config, "validation", max_edge)
            run.show({f"oracle/{name}": value for name, value in figures.items() if name != "by_distance"})

    result = evaluator.finish()
    if policy.generator is not None:
        warn_of_collapse(policy.generator, policy.space, _openings(config, "validation"), replay.distinct_states())
    if policy.space.has_oracle:
        result["oracle"] = {split: _diagnose(policy, config, split, max_edge) for split in result["eval"]}
    if not config.replay.keep:
        run.discard("replay")
    return result | first_stage


def _openings(config: PlanningConfig, split: Split) -> Arrays:
    return openings(config, split, min(_DIAGNOSED_LAYOUTS, config.eval.validation_episodes))


def _diagnose(policy: PlanningPolicy, config: PlanningConfig, split: Split, max_edge: float) -> dict[str, Any]:
    obs = _openings(config, split)
    figures = {} if policy.generator is None else generator_figures(policy.generator, policy.space, obs)
    return figures | estimator_errors(policy.estimators, policy.space, obs, max_edge)
