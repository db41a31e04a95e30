"""Our compiled Crafter against the `crafter` package."""

import crafter
import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import outrider
from outrider.envs.worlds.crafter import player
from outrider.envs.worlds.crafter import state as s
from outrider.envs.worlds.crafter.env import Crafter


class Plain(crafter.Env):
    """The package's game, less its two sources of chance that a seed does not fix."""

    def _obs(self):
        return None  # its night noise would draw from the game's generator

    def _balance_object(self, chunk, objs, *rest):
        super()._balance_object(chunk, sorted(objs, key=lambda one: tuple(one.pos)), *rest)


def semantic(env):
    game = env._games[0]
    kinds = env._beings["kind"][game["occupant"]]
    return np.where(kinds, kinds + s.FURNACE, game["ground"])


def grant(ours, plain, **counts):
    plain._player.inventory.update(counts)
    plain._last_health = plain._player.health
    ours._games["held"] = list(plain._player.inventory.values())


def busy_action(plain, rng, goal):
    """Digs toward a material or a creature, and tries everything on the way."""
    me, everything = plain._player, plain._sem_view()
    places = np.argwhere(everything == goal)
    if rng.random() < 0.3 or not len(places):
        return rng.integers(17)
    dx, dy = min(places - me.pos, key=lambda offset: abs(offset).sum())
    way = (np.sign(dx), 0) if abs(dx) > abs(dy) else (0, np.sign(dy) or 1)
    is_blocked = tuple(me.facing) == way and not me.is_free(me.pos + way)
    return 5 if is_blocked else 1 + me.all_dirs.index(way)


def play_both(seed, steps, helped):
    """Yields after each step, having compared all that either game shows."""
    ours, plain, rng = Crafter(), Plain(seed=seed), np.random.default_rng(seed)
    ours.reset(seed=seed), plain.reset()
    goals = [6, 1, 14, 8, 9, 10, 16, 15, 18]
    for step in range(steps):
        if helped and step % 5 == 0:
            grant(ours, plain, health=9)
        if helped and step % 40 == 0:
            grant(ours, plain, wood=9, stone=9, coal=2, iron=2, sapling=2, wood_pickaxe=1, stone_pickaxe=1)
        action = busy_action(plain, rng, goals[step // 70 % len(goals)])
        obs, reward, dead, _, _ = ours.step(action)
        _, their_reward, done, info = plain.step(action)
        assert np.array_equal(semantic(ours), info["semantic"]), step
        assert (reward, dead) == (their_reward, done)
        assert ours._games["held"][0].tolist() == list(info["inventory"].values())
        assert ours.achievements == {name for name, count in info["achievements"].items() if count}
        assert np.array_equal(ours._games["twister"][0], plain._world.random.get_state()[1])
        yield ours, plain, obs
        if done and not helped:
            return


def test_it_is_the_same_game_step_for_step():
    assert tuple(crafter.constants.actions) == player.ACTIONS
    achieved, deaths = set(), 0
    for seed, helped in ((0, False), (1, False), (2, True), (3, True), (4, True)):
        *_, (ours, plain, _) = play_both(seed, 650, helped)
        achieved |= ours.achievements
        deaths += plain._player.health == 0
    assert deaths >= 2
    assert set(crafter.constants.achievements) - achieved <= {"eat_plant", "collect_diamond", "make_iron_sword"}


def test_the_rarest_achievements_are_alike_too():
    ours, plain, _ = next(play_both(5, 1, helped=True))
    x, y = plain._player.pos + plain._player.facing

    def act(*actions):
        for action in actions:
            assert ours.step(action)[1] == plain.step(action)[1]
            assert ours._games["held"][0].tolist() == list(plain._player.inventory.values())

    grant(ours, plain, iron_pickaxe=1, food=1)
    act(10, 5)
    plain._world[x, y][1].grown = ours._beings["timer"][ours._games["occupant"][0, x, y]] = 300
    act(5, 5, 1)
    x, y = plain._player.pos + plain._player.facing
    plain._world[x, y], ours._games["ground"][0, x, y] = "diamond", s.DIAMOND
    grant(ours, plain, wood=3, stone=4, coal=1, iron=1)
    act(5, 8, 3, 9, 16)
    assert {"eat_plant", "collect_diamond", "make_iron_sword"} <= ours.achievements


def test_both_views_show_what_the_package_shows():
    pictures = 0
    for step, (ours, plain, obs) in enumerate(play_both(2, 140, helped=True)):
        x, y = plain._player.pos
        cells = obs["view"][: 7 * 9 * 17].reshape(7, 9, 17).swapaxes(0, 1)
        around = np.s_[x : x + 9, y : y + 7]
        ground, everything = (np.pad(a, ((4, 4), (3, 3)))[around] for a in (plain._world._mat_map, plain._sem_view()))
        assert np.array_equal(cells[..., :12] @ np.arange(1, 13), ground)
        assert np.array_equal(cells[..., 12:] @ np.arange(14, 19), np.where(everything > 13, everything, 0))
        assert np.array_equal(ours.blocks()[:, 0], np.array(s.MATERIALS)[ground])
        nearby = plain._world.nearby((x, y), 1)[0]
        assert (obs["inventory"][-2:] > 0).tolist() == ["table" in nearby, "furnace" in nearby]
        if step % 4 == 0 and plain._world.daylight >= 0.5:
            assert np.array_equal(ours._painter.draw(64, 0), plain.render())
            pictures += 1
    assert pictures > 20


def test_drawing_does_not_change_the_game_even_at_night():
    seen, blind = Crafter(view="pixels", size=27), Crafter()
    for env in (seen, blind):
        env.reset(seed=1)
        env._steps = 200
        for action in range(17):
            env.step(action)
    assert seen._games["daylight"] < 0.5
    assert seen._games.tobytes() == blind._games.tobytes()


def test_it_keeps_gymnasiums_contract_and_refuses_bad_options():
    check_env(gymnasium.make("outrider/Crafter-v0", view="pixels").unwrapped)
    with pytest.raises(outrider.InputError, match=r"view must be symbols \| pixels"):
        outrider.make_envs("outrider/Crafter-v0", 1, kwargs={"view": "text"})
