"""The map of the places that a trial has visited, and the searches that are added to the logs."""

from dataclasses import replace

import numpy as np
import pytest

import outrider
from outrider import registry
from outrider.core.step import Step
from outrider.envs.spaces import PLAIN
from outrider.methods.borel.beliefs import with_beliefs
from outrider.methods.borel.policy import BeliefPolicy
from outrider.methods.borel.searches import EarlierSearches
from outrider.methods.borel.settings import BeliefRewardSettings, BorelConfig, ModelSettings
from outrider.methods.borel.vae import VAE
from tests.methods.borel.test_any_environment import EXAMPLE
from tests.methods.borel.test_parts import random_logs
from tests.support import assert_same_run

PLACES = 64
MODEL = ModelSettings(latent=2, memory=8, places=PLACES, rescale=True)


@pytest.fixture(scope="module")
def searched():
    family, logs = random_logs("GridNavi", 84)
    vae = VAE(family, MODEL, family.tasks)
    vae.encoder.widen_ranges(logs)
    return family, logs, vae


def visits(logs, vae, visited=None):
    """The places visited after each step, and the present one."""
    shown = with_beliefs(logs, vae, BeliefRewardSettings(), visited).obs[..., -2 * PLACES :]
    return np.split(shown > 0.5, 2, axis=-1)


def test_the_map_holds_just_the_observations_that_a_trial_has_met(searched):
    _, logs, vae = searched
    visited, here = visits(logs, vae)
    assert (here[:, 1:].sum(-1) == 1).all() and not visited[:, 0].any()
    assert visited[:, -1].sum(1).tolist() == [len(np.unique(trial[1:], axis=0)) for trial in logs.obs]


def test_the_policy_is_shown_in_play_what_it_learnt_from(searched, monkeypatch):
    family, logs, vae = searched
    policy = BeliefPolicy(BorelConfig(model=MODEL), family.spec)
    policy.encoder.load_state_dict(vae.encoder.state_dict())
    shown, act = [], policy.actor.act
    monkeypatch.setattr(policy.actor, "act", lambda *given: shown.append(given[1].obs[PLAIN]) or act(*given))
    carry, rewards = policy.initial(len(logs)), np.pad(logs.reward, ((0, 0), (1, 0)))
    for t in range(20):
        step = replace(Step.start({PLAIN: logs.obs[:, t]}), reward=rewards[:, t], first=np.full(len(logs), t == 0))
        carry = policy.record_action(policy.act(carry, step, None).carry, logs.action[:, t])
    learnt_from = with_beliefs(logs, vae, BeliefRewardSettings()).obs[:, :20]
    np.testing.assert_allclose(np.stack(shown, 1), learnt_from, atol=1e-3)


def test_an_earlier_search_never_covers_a_place_that_paid(searched):
    _, logs, vae = searched
    _, here = visits(logs, vae)
    paid = (here[:, 1:] & (logs.reward > 0)[..., None]).any(1)
    starts = visits(logs, vae, EarlierSearches(logs, vae, 0.5, np.random.default_rng(0)).draw(logs.task))[0][:, 0]
    assert paid.any() and not (starts & paid).any()
    assert 0.3 < starts.any(1).mean() < 0.6


@pytest.mark.parametrize(("attempts", "places"), [(4, 32), (1, 0)])
def test_the_default_keeps_a_map_only_for_a_search(attempts, places):
    settings = {"env": f"{EXAMPLE}:GridNavi", "env.trial.attempts": attempts}
    assert registry.configure("varibad", "small", None, settings).model.places == places


def test_a_run_with_a_map_resumes_exactly():
    settings = {"preset": "smoke", "quiet": True, "pictures": 0, "online.vae_anneal_steps": 4_000}
    settings["model"] = {"places": 8, "rescale": True, "reward_decoder": "factored"}
    for out, steps in (("whole", 4_000), ("parts", 2_000), ("parts", 4_000)):
        outrider.train("varibad", out=out, steps=steps, **settings)
    assert_same_run("whole", "parts")
