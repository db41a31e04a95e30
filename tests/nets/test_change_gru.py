"""The GRU that also reads changes."""

import torch

from outrider.nets.cells import GRU
from outrider.nets.memory import MemorySettings, make_memory


def test_it_reads_no_change_across_the_start_of_an_episode_or_of_a_history():
    memory = make_memory(1, MemorySettings("gru", width=4, change_gain=5))
    x = torch.tensor([3.0, 4, 2, 7, 8])[:, None, None]
    first = torch.tensor([False, False, False, True, False])[:, None]
    changes = torch.tensor([0.0, 5, -10, 0, 5])[:, None, None]
    expected, _ = GRU.forward(memory, torch.cat([x, changes], -1), first, memory.initial(1))
    early, carry = memory(x[:2], first[:2], memory.initial(1))
    late, _ = memory(x[2:], first[2:], carry)
    assert torch.allclose(torch.cat([early, late]), expected, atol=1e-6)
