"""What an agent tells of its last decision."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import outrider
from outrider.nets import linear_attention
from outrider.nets.memory import MemorySettings, make_memory
from outrider.nets.transformer import TransformerSettings
from outrider.viz.panel import Panel
from tests.support import smoke, tiny


def test_linear_attention_reads_its_values_by_the_weights_that_it_reports():
    memory = make_memory(3, MemorySettings("linear", width=64, layers=1))
    x, first, blank = torch.randn(70, 3), torch.zeros(70, 1, dtype=torch.bool), memory.initial(1)
    [block] = memory.blocks
    projected, _ = block.project(memory.embedding(x[:, None]), first, blank["previous0"])
    read = linear_attention.attend(projected, first, blank["state0"], block.turns)[0][-1, 0]
    values = projected[:, 0, 64:96].view(70, 2, 16)
    assert torch.allclose(torch.einsum("ht,thd->hd", memory.reading_weights(x)[0], values).flatten(), read, atol=1e-4)


def test_a_transformer_reads_its_values_by_the_weights_that_it_reports():
    shape = TransformerSettings(heads=2, dropout=0, position="rotary", head_scales=False)
    memory = make_memory(3, MemorySettings("transformer", width=8, layers=2, context=4, transformer=shape))
    x, seen = torch.randn(20, 3), {}
    memory.layers[1].before.register_forward_hook(lambda _, __, output: seen.setdefault("projected", output))
    memory.layers[1].after.register_forward_pre_hook(lambda _, given: seen.setdefault("read", given[0]))
    with torch.no_grad():
        memory(x[:, None], torch.zeros(20, 1, dtype=torch.bool), memory.initial(1))
        values, read = seen["projected"].view(20, 3, 2, 4)[:, 2], seen["read"][-1]
        memory.layers[1].before._forward_hooks.clear()
        memory.layers[1].after._forward_pre_hooks.clear()
        weights = memory.reading_weights(x)[1]
    assert not weights[:, :-4].any()
    assert torch.allclose(torch.einsum("ht,thd->hd", weights, values).flatten(), read, atol=1e-5)


@pytest.mark.parametrize("memory", ["linear", "transformer", "gru"])
def test_an_agent_explains_the_steps_of_its_episode_and_is_not_changed_by_it(memory):
    folder = tiny(**{"net.memory": {"kind": memory, "width": 32, "layers": 1}, "ppo.minibatches": 2})["folder"]
    asked, left_alone = outrider.load(folder), outrider.load(folder)
    with pytest.raises(outrider.InputError, match="Call act first"):
        asked.explain()
    for steps in (5, 3):
        asked.reset()
        left_alone.reset()
        for observation in np.random.default_rng(0).normal(size=(steps, 4)):
            assert asked.act(observation) == left_alone.act(observation)
            mind = asked.explain()
        assert mind.facts == left_alone.explain().facts and sum(mind.bars["probability"]) == pytest.approx(1)
        assert mind.attention is None if memory == "gru" else mind.attention.shape[::2] == (1, steps)


def test_the_belief_moves_with_a_reward():
    agent = outrider.load(outrider.train("varibad", **smoke("varibad"), steps=1, quiet=True)["folder"], greedy=True)
    observation, _ = gym.make("outrider/GridNavi-v0").reset(seed=0)

    def belief_after(reward):
        agent.reset()
        agent.act(observation)
        agent.act(observation, reward=reward)
        return agent.explain().belief

    assert belief_after(0).shape == (2, 5) and (belief_after(0)[1] > 0).all() and "Q" in agent.explain().bars
    assert np.array_equal(belief_after(1), belief_after(1)) and not np.allclose(belief_after(1), belief_after(0))


def test_the_panel_shows_a_belief_and_a_single_step_among_thousands():
    def drawn(**mind):
        return Panel([]).beside(np.zeros((10, 10, 3), np.uint8), {}, outrider.Mind(**mind), [])

    early, late = np.eye(4_000)[[7, 3_001], None, None]
    assert not np.array_equal(drawn(attention=early), drawn(attention=late))
    assert not np.array_equal(drawn(belief=np.array([[1.0], [1]])), drawn(belief=np.array([[-1.0], [1]])))
