"""Presets that are called published, against the defaults of their original code."""

import pytest

from outrider import registry
from outrider.core.settings import flatten

PPO_OF_RND = {
    **{"env.count": 32, "ppo.rollout_steps": 128, "ppo.epochs": 4, "ppo.minibatches": 4, "ppo.lr": 1e-4},
    **{"ppo.clip": 0.1, "ppo.entropy_coef": 0.001, "ppo.gamma": 0.999, "ppo.gae_lambda": 0.95, "ppo.max_grad_norm": 0},
    **{"ppo.reward_weight": 2, "bonus.weight": 1, "bonus.gamma": 0.99, "bonus.warmup_steps": 128 * 50},
}
ADAPTERS = {"env.count": 4, "env.workers": 4, "ppo.epochs": 5, "ppo.lr": 1e-4, "ppo.gamma": 0.999, "kl.coef": 0.1}
ESTIMATORS = {
    **{"steps": 1_500_000, "env.count": 8, "updates": 2, "explore.random_steps": 20_000, "replay.capacity": 1_000_000},
    **{"update.batch_size": 64, "update.lr": 2.5e-4, "update.target_every": 8_000 // 4, "replay.prioritised": True},
    **{"net.hidden": (256, 256), "net.gamma": 0.99, "net.target_gamma": 0.95, "net.distance_atoms": 16},
    **{"net.bottleneck.width": 128, "net.bottleneck.top_k": 4, "hindsight.strategy": "episode"},
}


def offline(collect, trials, tasks, tasks_at_once, iterations, updates):
    """BOReL's VAE makes 100 passes over all of each task's trials, in eights."""
    batches = -(-tasks // tasks_at_once) * -(-trials // 8)
    of_vae = {"vae.updates": 100 * batches, "vae.batch_size": 8 * tasks_at_once, "vae.lr": 3e-4, "vae.kl_weight": 0.05}
    names = ("collect.random_trials", "collect.iterations", "collect.trials", "collect.updates")
    return of_vae | dict(zip(names, collect, strict=True)) | {"steps": iterations * updates, "mix.first_trials": 0}


def online(tasks, random_trials, steps, iterations, updates, meta_batch):
    """An iteration of VariBAD plays 25 trials."""
    random_steps = tasks * random_trials * steps
    budget = {"steps": random_steps + iterations * 25 * steps, "explore.random_steps": random_steps}
    batches = {"sac.batch_size": 256 * meta_batch, "vae.batch_size": 2 * meta_batch}
    return budget | batches | {"env.count": 25, "online.updates": updates, "online.meta_batch": meta_batch}


ORIGINALS = {
    "rnd montezuma": PPO_OF_RND | {"steps": 42_000_000, "net.memory.kind": "none", "bonus.train_share": 0.25},
    "rnd montezuma-balance": PPO_OF_RND | {"balance.coef": 1, "balance.channel": True, "balance.train_on": "all"},
    "rnd montezuma-gru": PPO_OF_RND | {"net.memory.kind": "gru", "bonus.train_share": 1},
    "borel gridnavi-paper": offline((10, 100, 5, 200), 510, 21, 8, 1_000, 250),
    "borel point-robot-paper": offline((50, 300, 2, 500), 650, 80, 8, 5_000, 1_000),
    "borel wind": offline((50, 300, 2, 500), 650, 40, 8, 2_000, 1_000) | {"net.hidden": (64, 64)},
    "borel escape-room": offline((100, 50, 2, 500), 200, 60, 8, 5_000, 1_000) | {"model.reward_decoder": "bernoulli"},
    "borel cheetah-vel": offline((50, 1_000, 2, 2_000), 2_050, 100, 4, 1_000, 1_000),
    "borel ant-semicircle-sparse": offline((50, 1_000, 2, 2_000), 2_050, 80, 4, 3_000, 2_000) | {"sac.actor_lr": 3e-5},
    "varibad point-robot": online(80, 5, 120, 4_000, 1_000, 16),
    "varibad cheetah-vel": online(100, 5, 400, 1_000, 2_000, 16),
    "varibad ant-semicircle": online(80, 5, 400, 1_000, 2_000, 8),
    "varibad ant-dir": online(80, 5, 400, 1_000, 2_000, 16) | {"env.kwargs": {"train_tasks": 80}},
    "skipper lava": ESTIMATORS | {"plan.every": 8, "plan.candidates": 32, "plan.vertices": 12, "update.suppression": 0},
    "leap lava": ESTIMATORS | {"explore.final_epsilon": 1, "update.suppression": 0.25},
    "finetune minecraft": ADAPTERS | {"steps": 10_000_000, "tune.factor": 16},
    "deckard minecraft": ADAPTERS | {"steps": 2_000_000, "skills.steps": 2_000_000, "tune.factor": 16},
}


@pytest.mark.parametrize("name", ORIGINALS)
def test_a_published_preset_has_its_originals_values(name):
    settings = flatten(registry.configure(*name.split()))
    assert {key: settings[key] for key in ORIGINALS[name]} == ORIGINALS[name]
