"""What the preset `small` derives from the task. Sizes are kept in steps, so long trials come in smaller numbers."""

from typing import Any

from outrider.envs.profile import TaskProfile
from outrider.envs.spaces import PLAIN
from outrider.methods.borel.flat import Flat
from outrider.methods.borel.listed import family_class
from outrider.methods.borel.settings import BeliefConfig, BorelConfig, VaribadConfig

_STEPS_PER_ITERATION = 3_000
_STEPS_PER_ROUND = 8_000
_STEPS_PER_VAE_UPDATE = 2_000
_STEPS_PER_POOL = 16_000
_NUMBERS_KEPT = 100_000_000
_WIDEST_WITH_HARMONICS = 64
_LONG_TRIAL = 200
_WIDEST_SEARCH = 32
_SHORTEST_SEARCH = 10
_OF_A_SEARCH = {"model.places": 32, "model.latent": 8, "model.memory": 16, "net.hidden": (192, 96)}


def derive_varibad(config: VaribadConfig, task: TaskProfile) -> dict[str, Any]:
    length = task.episode_steps
    count = _within(_STEPS_PER_ITERATION // length, 2, 256)
    updates = _within(config.online.updates * count * length // _STEPS_PER_ITERATION, 10, 1_000)
    random_steps = min(config.explore.random_steps, config.steps // 8)
    learning_steps = config.steps - random_steps
    capacity = _within(_NUMBERS_KEPT // (length * _width(task)), 2 * count, config.online.capacity)
    settings = _derive(config, task, learning_steps * updates // (count * length)) | {
        "env.count": count,
        "online.updates": updates,
        "online.pool": _within(_STEPS_PER_POOL // length, 8, min(capacity, 1_024)),
        "online.capacity": capacity,
        "online.pretrain_updates": _fewer_if_long(config.online.pretrain_updates, task),
        "online.vae_anneal_steps": config.steps * 4 // 5,  # the policy then settles on beliefs that stand still
        "vae.updates": _fewer_if_long(max(config.vae.updates * updates // config.online.updates, 2), task),
        "explore.random_steps": random_steps,
        "explore.epsilon_steps": learning_steps // 2,
    }
    if not family_class(config.env):
        settings["train_tasks"] = _within(config.steps // (20 * length), 20, 5_000)  # twenty trials of each
    if _is_search(task):
        settings |= {"steps": 1_800_000, "eval.every": 200_000, "vae.updates": max(settings["vae.updates"] // 4, 2)}
    return settings


def derive_borel(config: BorelConfig, task: TaskProfile) -> dict[str, Any]:
    settings = _derive(config, task, config.steps) | {"vae.updates": _fewer_if_long(config.vae.updates, task)}
    settings["collect.gamma"] = _discount(task.attempt_steps)
    family = family_class(config.env)
    if not family:
        settings["train_tasks"] = _within(_STEPS_PER_ROUND // task.episode_steps, 8, 128)
    if task.attempts == 1 or (family and not family.has_goal):
        settings["mix.share"] = 0.5  # a mixed trial then keeps nothing of its own collector's play
    if _is_search(task):
        settings |= {"steps": 48_000, "eval.every": 6_000, "vae.updates": settings["vae.updates"] // 2}
        settings |= {"mix.searched": 0.7, "dqn.final_lr": 1e-5}
    return settings


def _derive(config: BeliefConfig, task: TaskProfile, updates: int) -> dict[str, Any]:
    """`updates` are those of the policy in the whole run."""
    learner = "sac" if task.spec.action.kind == "box" else "dqn"
    settings: dict[str, Any] = {
        f"{learner}.gamma": _discount(task.episode_steps),
        f"{learner}.anneal_updates": updates,
        "vae.batch_size": _within(_STEPS_PER_VAE_UPDATE // task.episode_steps, 8, 128),
    }
    if _width(task) > _WIDEST_WITH_HARMONICS:
        settings["model.harmonics"] = 0
    if task.attempts != 1 and not family_class(config.env):
        settings["env.trial.marks"] = False  # what is learnt in one attempt then holds in the others
    if _is_search(task) and config.model.rescale:
        # Over a longer horizon, a wasted step costs less than the values' errors, and the policy walks in circles.
        settings |= _OF_A_SEARCH | {"dqn.gamma": round(1 - 1 / _within(task.attempt_steps * 2 // 5, 5, 100), 3)}
    return settings


def _is_search(task: TaskProfile) -> bool:
    """Whether a trial is several walks through a small world, for rewards that lie in some of its places."""
    is_small = task.spec.action.kind != "box" and 1 < _width(task) <= _WIDEST_SEARCH
    return is_small and task.attempts != 1 and task.attempt_steps >= _SHORTEST_SEARCH


def _discount(steps: int) -> float:
    """Its horizon is a third of the steps, but at least 10 and at most 100."""
    return round(1 - 1 / _within(steps // 3, 10, 100), 3)


def _fewer_if_long(updates: int, task: TaskProfile) -> int:
    """The encoder reads a trial step by step, so an update takes longer however small its batch."""
    return _within(updates * _LONG_TRIAL // task.episode_steps, min(updates, 1), updates)


def _width(task: TaskProfile) -> int:
    return Flat(task.spec).spec.obs[PLAIN].size


def _within(value: int, least: int, most: int) -> int:
    return min(max(value, least), most)
