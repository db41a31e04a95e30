import numpy as np
import pytest
import torch

import outrider
from outrider import registry
from outrider.collection.collector import Collector
from outrider.core.protocols import Decision
from outrider.core.spec import MASK, ActionSpec, ObsSpec, Spec
from outrider.core.step import Step
from outrider.exploration.epsilon_greedy import EpsilonGreedy, ExploreSettings
from outrider.learners.dqn import DQN, DQNSettings
from outrider.learners.sac import SAC, SACSettings
from outrider.policies.q_network import QHead, QNetworkSettings, QPolicy
from outrider.policies.sac_networks import Critics, SACNetworkSettings, SquashedPolicy
from outrider.replay.batches import Batch, NStepTarget
from tests.support import world

VECTOR = {"obs": ObsSpec("vector", (3,))}
CHOICES = Spec(VECTOR, ActionSpec("discrete", (4,)))
LINE = Spec(VECTOR, ActionSpec("box", low=(-1.0,), high=(1.0,)))


def batch_of(action, reward=0.0, discount=0.9, weight=None):
    obs, reached = torch.randn(2, len(action), 3)
    ahead = NStepTarget(torch.full((len(action),), reward), torch.full((len(action),), discount), {"obs": reached})
    return Batch({"obs": obs}, action, [ahead], weight)


def dqn(net=None, **settings):
    policy = QPolicy(CHOICES, QNetworkSettings(hidden=(16,), **net or {}))
    return policy, DQN(policy.network, DQNSettings(lr=0.01, **settings))


def sac(**settings):
    net = SACNetworkSettings(hidden=(16,), critic_hidden=(32,), activation="relu")
    return SAC(SquashedPolicy(LINE, net), Critics(LINE, net), SACSettings(lr=0.01, **settings))


def test_the_atari_network_has_the_published_size():
    spec = Spec({"obs": ObsSpec("image", (84, 84, 4), frames=4)}, ActionSpec("discrete", (8,)))
    policy = QPolicy(spec, registry.configure("dqn", "atari").net)
    assert sum(parameter.numel() for parameter in policy.parameters()) == 3_294_889


def test_the_mean_of_dueling_values_is_v_whatever_is_added_to_the_advantages():
    head, features = QHead(5, 4, QNetworkSettings(streams=(8,))), torch.randn(6, 5)
    values = head(features)
    head.advantage[1].bias.data += 3
    assert torch.allclose(values.mean(1), head.value(features), atol=1e-6)
    assert torch.allclose(head(features), values, atol=1e-5)


def test_the_double_target_equals_the_plain_one_only_while_the_networks_are_equal():
    policy, double = dqn(tau=1e-9)
    plain, batch = (
        DQN(double.target.network.requires_grad_(), DQNSettings(double=False)),
        batch_of(torch.arange(64) % 4),
    )
    assert torch.equal(double.targets(batch.n_step_targets[0]), plain.targets(batch.n_step_targets[0]))
    policy.network.head.advantage[1].bias.data[2] += 100
    valued = double.target.network(batch.n_step_targets[0].obs)[:, 2, 0]
    assert torch.allclose(double.targets(batch.n_step_targets[0]), 0.9 * valued)
    assert not torch.allclose(plain.targets(batch.n_step_targets[0]), 0.9 * valued)


@pytest.mark.parametrize("double", [True, False])
def test_the_targets_maximum_is_over_legal_actions(double):
    (_, learner), [ahead] = dqn(double=double), batch_of(torch.zeros(9)).n_step_targets
    ahead.obs[MASK] = torch.tensor([[False, True, False, False]] * 9)
    assert torch.allclose(learner.targets(ahead), 0.9 * learner.target.network(ahead.obs)[:, 1, 0])


def test_a_hard_target_is_copied_only_when_due():
    policy, learner = dqn(tau=1.0, target_every=3)
    equal = []
    for _ in range(6):
        learner.update(batch_of(torch.arange(4), reward=1.0))
        equal.append(all(map(torch.equal, policy.network.parameters(), learner.target.network.parameters())))
    assert equal == [False, False, True] * 2


def test_importance_weights_act_row_by_row_and_horizons_add_their_losses():
    (_, learner), batch = dqn(), batch_of(torch.arange(4), reward=1.0)
    loss, _, errors = learner.loss(batch._replace(weight=torch.tensor([0.0, 4, 0, 0])))
    assert loss.item() == pytest.approx(errors[1].item() ** 2)
    assert learner.loss(batch._replace(n_step_targets=2 * batch.n_step_targets))[0] == 2 * learner.loss(batch)[0]


def test_two_hot_values_learn_the_mean_and_stay_on_their_support():
    for reward, expected in ((0.4, 0.4), (5.0, 1.0)):
        policy, learner = dqn({"atoms": 8, "value_min": 0, "value_max": 1})
        for _ in range(150):
            learner.update(batch_of(torch.arange(16) % 4, reward, discount=0.0))
        assert policy.values({"obs": np.zeros((1, 3), np.float32)}) == pytest.approx(expected, abs=0.03)


def test_cql_lowers_unseen_actions_of_dqn_and_stays_finite_below_zero():
    def gap(cql):
        policy, learner = dqn({"dueling": False}, cql=cql)
        for _ in range(150):
            learner.update(batch_of(torch.zeros(16, dtype=torch.long), -3.0, discount=0.0))
        values = policy.values({"obs": np.zeros((1, 3), np.float32)})[0]
        return values[0] - values[1:].max()

    assert gap(0.0) < -1 < 1 < gap(1.0)


def test_cql_lowers_unseen_actions_of_sac_and_stays_finite_below_zero():
    def gap(cql):
        learner = sac(cql=cql)
        for _ in range(150):
            learner.update(batch_of(0.5 + 0.05 * torch.randn(32, 1), -3.0, discount=0.0))
        logged, unseen = learner.critics(torch.zeros(2, 3), torch.tensor([[0.5], [-0.8]])).mean(0)
        return (logged - unseen).item()

    assert gap(0.0) < 0.5 < 1 < gap(2.0)


@pytest.mark.parametrize(("learn", "wanted", "sign"), [(True, -5.0, -1), (True, 5.0, 1), (False, 5.0, 0)])
def test_the_temperature_moves_towards_the_target_entropy_unless_fixed(learn, wanted, sign):
    learner = sac(learn_temperature=learn, target_entropy=wanted)
    temperatures = [learner.update(batch_of(torch.zeros(8, 1))).metrics["policy/temperature"] for _ in range(3)]
    assert torch.sign(temperatures[-1] - temperatures[0]) == sign


def test_sac_fills_any_bounds():
    spec = Spec(VECTOR, ActionSpec("box", low=(2, -np.inf, 1, -np.inf, 5), high=(6, np.inf, np.inf, 0, 5)))
    policy = SquashedPolicy(spec, SACNetworkSettings())
    policy.head.bias.data[5:] = 2
    action = policy.act({}, Step.start({"obs": np.zeros((500, 3), np.float32)}), np.random.default_rng(0)).action
    assert action.min(0) == pytest.approx([2, -10, 1, -20, 5]) and action.max(0) == pytest.approx([6, 10, 21, 0, 5])
    assert policy.unit_actions(torch.tensor([3.0, 5, 11, -99, 5])).tolist() == [-0.5, 0.5, 0, -1, 0]


@pytest.mark.parametrize("make", [lambda: dqn()[0], lambda: SquashedPolicy(LINE, SACNetworkSettings(normalise=True))])
def test_acting_in_numpy_equals_acting_in_torch(make):
    policy, obs = make(), np.random.default_rng(0).normal(size=(64, 3)).astype(np.float32)
    policy.normaliser.update({"obs": 3 * obs + 1})
    few, many = (policy.act({}, Step.start({"obs": obs[:count]}), None).action for count in (30, 64))
    assert np.allclose(few, many[:30], atol=1e-6) and len(np.unique(few)) > 1


class Never:
    """Chooses an action that random play cannot, so that the two are told apart."""

    def initial(self, count):
        return {}

    def act(self, carry, step, rng):
        return Decision(np.full(len(step.first), -1), carry, {})


def exploring(env="Constant", count=1, kwargs=None, **settings):
    envs = outrider.make_envs(world(env), count, kwargs=kwargs or {})
    explorer = EpsilonGreedy(Never(), envs.spec.action, count, ExploreSettings(**settings), greedy=True)
    return explorer, Collector(envs, explorer, np.random.default_rng(0))


def test_epsilon_falls_after_the_warm_up_over_steps_or_episodes():
    explorer, collector = exploring(count=50, random_steps=1000, epsilon_steps=4000, final_epsilon=0.2)
    shares = [(collector.collect(20).action >= 0).mean() for _ in range(7)]
    assert shares == pytest.approx([1, 0.9, 0.7, 0.5, 0.3, 0.2, 0.2], abs=0.05)

    explorer, collector = exploring(random_steps=10, schedule="episodes", final_epsilon=0.01)
    collector.collect(10 + 89 * 5 + 1)
    assert explorer.epsilon == pytest.approx(0.95**89)
    collector.collect(5)
    assert explorer.epsilon == 0.01


def test_random_actions_last_for_zipf_lengths_but_never_become_illegal():
    rare = {"random_steps": 0, "epsilon": 0.02, "final_epsilon": 0.02, "max_hold": 3}
    is_random = exploring(count=50, kwargs={"length": -1}, **rare)[1].collect(1000).action >= 0
    assert is_random.mean() / 0.02 == pytest.approx((1 + 2 / 4 + 3 / 9) / (1 + 1 / 4 + 1 / 9), abs=0.1)
    assert (
        exploring("Masked", 4, max_hold=50, hold_exponent=0)[1].collect(100).last.any()
    )  # it raises on an illegal one


@pytest.mark.parametrize("init", ["orthogonal", "uniform"])
def test_uniform_initial_weights_have_torchs_bounds_and_biases(init):
    network = QPolicy(CHOICES, QNetworkSettings(streams=(8,), init=init)).network
    layers = [layer for layer in network.modules() if isinstance(layer, torch.nn.Linear)]
    assert [bool(layer.bias.any()) for layer in layers] == [init == "uniform"] * 6
    assert all(layer.weight.abs().max() <= layer.in_features**-0.5 for layer in layers) == (init == "uniform")
