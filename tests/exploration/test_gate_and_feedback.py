"""The previous action is no part of a state."""

import outrider
from tests.support import tiny


def test_the_gate_pays_a_cell_once_by_whichever_action_it_is_reached():
    """A random walk on FrozenLake's 16 cells keeps coming back by other actions."""

    def paid_share(feedback):
        settings = {"bonus": {"kind": "constant", "gate": True}, "ppo.lr": 1e-12, "log.every": 128, "steps": 1024}
        result = tiny(env="FrozenLake-v1", out=f"feedback-{feedback}", **settings | {"env.feedback": feedback})
        shares = outrider.curves(result["folder"], metrics=["bonus/paid_share"])["value"]
        return sum(shares) / len(shares)

    assert abs(paid_share(True) - paid_share(False)) < 0.07
