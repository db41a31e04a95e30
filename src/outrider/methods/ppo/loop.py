"""PPO's training loop. With a state bonus it is RND, and with a shift of the logits, action balance."""

from dataclasses import replace

from outrider.collection.episodes import Scoreboard
from outrider.collection.reward_scale import RewardScale
from outrider.config import Method
from outrider.core import ranks
from outrider.core.spec import Spec
from outrider.envs.make import frames_per_step, make_envs
from outrider.evaluation.evaluator import Evaluator
from outrider.exploration.action_balance import ActionBalance
from outrider.learners.ppo import PPO, Stream
from outrider.methods.ppo.exploration import Exploration
from outrider.methods.ppo.overlap import Overlap
from outrider.methods.ppo.player import Player
from outrider.methods.ppo.rare_episodes import RareEpisodes
from outrider.methods.ppo.settings import PPOConfig, RNDConfig
from outrider.nets.encoders import has_images
from outrider.policies.actor_critic import ActorCritic
from outrider.runtime.run import Result, Run
from outrider.training.envs import training_envs


def make_policy(config: PPOConfig, spec: Spec) -> ActorCritic:
    balance = ActionBalance(spec, config.bonus, config.balance) if config.balance.coef else None
    return ActorCritic(spec, config.net, streams=1 if config.bonus.kind == "none" else 2, shift=balance)


def train(config: PPOConfig, run: Run) -> Result:
    seed, count = run.data_parallel_seed(), config.env.count
    if config.overlap:  # another process plays, and here only the spaces are needed
        envs = run.closing(make_envs(replace(config.env, count=1, workers=0), seed))
    else:
        envs = training_envs(config, run, seed)
    policy = make_policy(config, envs.spec).to(run.device)
    updates = config.ppo.epochs * config.ppo.minibatches
    planned = config.steps // (count * config.ppo.rollout_steps) * updates
    compiler = run.compiler(0 if has_images(envs.spec) or policy.is_recurrent else planned)
    overlap = Overlap(config, run, policy, make_policy, seed) if config.overlap else None
    collector = overlap or Player(envs, policy, run.rng("acting"), run.timer)
    learner = PPO(
        policy, config.ppo, run.rng("minibatches"), compiler=overlap.pacing(compiler) if overlap else compiler
    )
    exploration = Exploration(config, run, envs.spec, policy, collector)
    scale = RewardScale(count, config.ppo.gamma) if config.ppo.normalise_reward else None
    rare = RareEpisodes(run.folder.path / "episodes", count) if config.keep_episodes else None
    evaluator = Evaluator.beside(envs, config, run, policy)
    run.track(learner=learner, collector=collector, scale=scale, rare=rare)

    for iteration in run.iterations(config.steps):
        if exploration.warm_up(iteration):
            continue
        rollout = exploration.collect(config.ppo.rollout_steps)
        with run.timer("learning"):
            reward = scale(rollout.reward, rollout.first[:-1]) if scale else rollout.reward
            task = Stream("task", reward, config.ppo.gamma, config.ppo.reward_weight)
            update = learner.update(rollout, [task, *exploration.streams(rollout)], run.env_steps)
            exploration.learn(rollout)
        steps = rollout.reward.size
        run.count(steps, updates, steps * frames_per_step(config.env))
        run.log(update.metrics)
        run.show(collector.scores.metrics())
        if rooms := _rooms(collector.scores):
            run.show({"episode/rooms_ever": len(rooms)})
        if rare:
            run.show(rare.add(rollout, update.trace))
        evaluator.after_iteration()

    rooms = _rooms(collector.scores)
    return evaluator.finish() | ({"rooms": rooms} if rooms else {})


def _rooms(scores: Scoreboard) -> list[int]:
    """Those that any rank has seen."""
    return sorted(set().union(*ranks.exchange(scores.rooms)))


PPO_METHOD = Method(PPOConfig, train, make_policy)
RND_METHOD = Method(RNDConfig, train, make_policy)
