"""`deckard`: planning, correcting a guide, and training sub-policies on the way."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import outrider
from outrider.envs.worlds import inventory
from outrider.envs.worlds.crafter.env import Crafter
from outrider.envs.worlds.tech_tree import Node, read_tree, write_tree
from outrider.methods.deckard import guide
from outrider.methods.deckard.graph import Graph
from outrider.methods.deckard.planner import ANY, Plan, Planner
from outrider.policies.adapters.base import read_adapter
from tests.methods import minecraft
from tests.methods.workshop import workshop_base
from tests.support import assert_same_run, checkpoints, kill_when, record, same_arrays, smoke

WORKSHOP = read_tree(Path(inventory.__file__).with_name("workshop.json"))[0]
WORLD = inventory.InventoryWorld().world
CRAFTER = {
    "wood": Node("wood"),
    "table": Node("table", False, recipe={"wood": 2}),
    "wood_pickaxe": Node("wood_pickaxe", False, table=True, recipe={"wood": 1}),
    "stone": Node("stone", tool="wood_pickaxe"),
    "stone_pickaxe": Node("stone_pickaxe", False, table=True, recipe={"wood": 1, "stone": 1}),
}
QUICK = {"pictures": False, "quiet": True, "log.tensorboard": False, "eval.episodes": 2, "eval.every": 0}


def explore(tree=None, **settings):
    """In the workshop, with sub-policies that are ready."""
    if tree:
        write_tree(Path("guide.json"), tree)
    usual = {"env": "outrider/Inventory-v0", "env.count": 1, "env.task.steps": 100, "target": "bell", "steps": 20_000}
    usual |= {"explore.item_steps": 20, "explore.goal_steps": 50, "guide": "guide.json" if tree else ""}
    usual |= {"preset": "paper"}
    return outrider.train("deckard", **usual | QUICK | settings)


def test_the_planner_makes_tools_first_and_places_a_bench_only_when_it_will_stay_in_reach():
    plan = Planner(Crafter.world, CRAFTER).plan
    assert plan("stone_pickaxe", {"wood": 2}) == Plan("", ["wood"])
    assert plan("stone_pickaxe", {"wood": 3}).craft == "table"
    assert plan("stone_pickaxe", {"wood": 1, "table": 1}).craft == "wood_pickaxe"
    assert plan("stone_pickaxe", {"wood": 1, "table": 1, "wood_pickaxe": 1}) == Plan("", ["stone", "wood"])
    assert plan("stone_pickaxe", {"wood": 3, "wood_pickaxe": 1}) == Plan("", ["stone"])
    assert plan("stone", {"iron_pickaxe": 1}) == Plan("", ["stone"])
    assert Planner(WORLD, WORKSHOP).plan("bell", {"reed": 2}).craft == "rope"  # what is carried is made at once


@pytest.mark.parametrize(
    ("held", "expected"),
    [
        ({"wood": 5}, ("", ["wood"])),
        ({"wood": 6}, ("table", [])),
        ({"wood": 4, "table": 1}, ("wood_pickaxe", [])),
        ({"wood": 3, "wood_pickaxe": 1}, ("", ["stone"])),
    ],
)
def test_planning_ahead_gathers_the_wood_for_both_tables_before_it_makes_a_tool(held, expected):
    assert Planner(Crafter.world, CRAFTER).plan_ahead("stone_pickaxe", held) == expected


def test_a_guess_has_priority_once_and_a_bar_lifts_with_a_sub_policy():
    skilled, rng = set(), np.random.default_rng(0)
    graph = Graph(Crafter.world, CRAFTER, {}, "stone_pickaxe", skilled)
    assert graph.frontier() == ["wood"]
    graph.record_recipe(CRAFTER["wood"])
    assert graph.frontier() == []
    skilled.add("wood")
    assert graph.frontier() == ["table"]
    assert {graph.draw(rng) for _ in range(3)} == {ANY, "wood", "table"}
    assert not graph.should_craft_blindly()
    assert {graph.draw(rng) for _ in range(30)} == {ANY, "wood", "table"}
    assert graph.should_craft_blindly()
    assert Graph(Crafter.world, {}, {}, "stone_pickaxe", skilled).frontier() == []


def test_a_tool_or_bench_that_was_merely_held_is_dropped_later():
    graph = Graph(Crafter.world, {}, dict(CRAFTER), "", set())
    for tool in ("stone_pickaxe", "wood_pickaxe", "iron_pickaxe"):
        graph.record_recipe(Node("coal", tool=tool))
    for table in (True, False, True):
        graph.record_recipe(Node("furnace", False, table=table, recipe={"stone": 4}))
    assert [str(graph.verified[name]) for name in ("coal", "furnace")] == ["gathered with wood_pickaxe", "4 stone"]


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("rope", {"recipe": {"reed": 1}}),
        ("pick", {"recipe": {"reed": 1}}),
        ("pick", {"table": False}),
        ("ore", {"tool": ""}),
        ("ore", {"collectable": False, "recipe": {"flint": 2}}),
        ("bell", {"collectable": True, "recipe": {}}),
        ("rope", {"recipe": {"bell": 1, "unicorn": 1}}),
    ],
)
def test_a_wrong_guess_is_corrected(name, wrong):
    result = explore(WORKSHOP | {name: replace(WORKSHOP[name], **wrong)})
    assert result["eval"]["test"]["success_rate"] == 1
    assert result["verified"][name]["status"] == "corrected"
    verified, faults = read_tree(Path(result["folder"], "verified.json"))
    assert not faults
    assert {name: node.recipe for name, node in verified.items()} == {n: node.recipe for n, node in WORKSHOP.items()}
    assert verified["ore"].tool == "pick"


def test_the_codex_guide_is_quicker_than_none(reference_data):
    trees = reference_data / "techtree"
    shared = {"preset": "inventory", "env.kwargs.tree": trees / "true_techtree.json", "eval.max_steps": 1} | QUICK
    guided = outrider.train("deckard", guide=trees / "codex_techtree.json", **shared)
    assert guided["verified"]["stone_pickaxe"]["how"] == "3 cobblestone + 2 stick at a table"
    blind = outrider.train("deckard", **shared, steps=8_000)
    assert blind["iterations"] > 1.5 * guided["iterations"]  # it has not even got there


def test_the_two_trees_differ_as_counted(reference_data):
    codex, true = (read_tree(reference_data / "techtree" / f"{name}_techtree.json")[0] for name in ("codex", "true"))
    common = codex.keys() & true.keys()
    crafted = [(codex[name], true[name]) for name in common if not true[name].collectable]
    assert (len(common), len(crafted)) == (390, 244)
    assert sum(codex[name].collectable == true[name].collectable for name in common) == 283
    assert sum(guess.recipe.keys() == node.recipe.keys() for guess, node in crafted) == 160
    assert sum(guess.recipe == node.recipe for guess, node in crafted) == 132
    assert sum((guess.table, guess.furnace) == (node.table, node.furnace) for guess, node in crafted) == 190


def test_faults_of_a_guide_are_reported_and_survived(capsys):
    nodes = [{"name": "rope", "recipe": [["Table", 1]]}, {"name": "table", "recipe": [["rope", 1], ["moon dust", 2]]}]
    Path("my guide.JSON").write_text(json.dumps([*nodes, 7, {"name": "pick", "recipe": [["ore", -1]]}]), "utf-8-sig")
    result = explore(guide="my guide.JSON", quiet=False, pictures=True)
    said = capsys.readouterr().out
    assert all(fault in said for fault in ("a cycle", "has no moon_dust", "7 is no node", "takes -1 of ore"))
    assert result["target_verified"]
    assert Path(result["folder"], "pictures/graph.png").stat().st_size > 10_000
    for text, fault in (("[{", "line 1: this is not JSON"), ('[{"name": "log"}]', "a guide to another")):
        Path("bad.json").write_text(text)
        with pytest.raises(outrider.InputError, match=fault):
            explore(guide="bad.json")


def test_a_language_models_answers_become_a_guide(monkeypatch):
    answers = {
        "reed": "Gathered by hand.",
        "flint": "As an AI model, I",
        "rope": " 2 reeds\nand so on",
        "table": "1x reed, 1 rope",
        "pick": "1 flint and 1 rope at a table",
        "ore": "gathered with a pick",
        "bell": "2 ore + 1 bell + 3 gold at the table",
    }
    monkeypatch.setattr(guide, "_asker", lambda *arguments: answers.get)
    result = explore(**{"guide.model": "any"})
    assert read_tree(Path(result["folder"], "guide.json"))[0] == WORKSHOP
    assert len(result["guide_faults"]) == 4


def test_a_model_is_asked_through_transformers():
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "gathered": 1}, unk_token="?"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="?").save_pretrained("model")
    sizes = {"vocab_size": 2, "n_embd": 2, "n_layer": 1, "n_head": 1, "bos_token_id": 0, "eos_token_id": 0}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).requires_grad_(False)
    model.transformer.ln_f.weight[:], model.transformer.ln_f.bias[:] = 0, 1
    model.lm_head.weight[:] = torch.tensor([[0.0], [1.0]])
    model.save_pretrained("model")
    tree, faults = guide.open_guide(SimpleNamespace(model="model", game="x"), WORLD, Path(), torch.device("cpu"))
    assert (tree, faults) == ({name: Node(name) for name in WORLD.items}, [])


def test_a_kill_inside_a_sub_training_carries_on_and_adapters_can_be_reused():
    settings = smoke("deckard") | {"checkpoint.seconds": 0, "skills.steps": 1024}
    result = outrider.train("deckard", out="unbroken", quiet=True, **settings)
    assert result["target_verified"]
    first, second, *_ = (Path("stages", f"gather-{item}") for item in result["sub_policies"])

    command = ["train", "deckard", "--out", "killed", *(f"--{name}={value}" for name, value in settings.items())]
    kill_when(lambda: checkpoints("killed" / second), *command)
    assert not ("killed" / second / "result.json").exists()
    outrider.train("deckard", out="killed", quiet=True, **settings)
    assert_same_run("killed", "unbroken")
    assert record("killed" / first)["resumes"] == []
    assert [(bool(resume["env_steps"]), resume["exact"]) for resume in record("killed" / second)["resumes"]] == [(1, 1)]

    # Training the later ones has left the first, and the base, as they were.
    skills = outrider.load("killed").policy.skills
    kept, written = next(iter(skills.adapters.values())), read_adapter("killed" / first)
    assert all(torch.equal(tensor, written["tensors"][name]) for name, tensor in kept["tensors"].items())
    assert skills.base.digest == written["base"]
    assert same_arrays(*(Path(run) / first / "adapter.safetensors" for run in ("killed", "unbroken")))

    ready = {item: f"killed/stages/gather-{item}" for item in result["sub_policies"]}
    given = {"base": "killed/stages/ppo", "skills.ready": ready, "explore.known": "killed/verified.json"}
    again = outrider.train("deckard", quiet=True, **settings | given)
    assert (again["env_steps"], again["eval"]) == (0, result["eval"])


@pytest.mark.parametrize(
    ("guide", "item", "is_needed"), [(CRAFTER, "wood", 1), (CRAFTER, "sapling", 0), ({}, "sapling", 1)]
)
def test_an_item_may_be_needed_unless_the_believed_recipes_do_without_it(guide, item, is_needed):
    assert Graph(Crafter.world, guide, {}, "stone_pickaxe", set()).may_need(item) == is_needed


def test_a_sub_policys_budget_grows_with_the_tools_that_come_first():
    workshop_base()
    brief = {"preset": "smoke", "base": "base", "skills": {"steps": 128, "growth": 2}, "env.task.steps": 30}
    result = outrider.train("deckard", **brief | QUICK)
    tools = {item: "with" in result["verified"][item]["how"] for item in result["sub_policies"]}
    steps = {item: stage["env_steps"] for item, stage in result["sub_policies"].items()}
    assert set(tools.values()) == {True, False} and all((steps[item] > 128) == tools[item] for item in steps)


def test_sub_policies_beat_the_base_that_they_start_from():
    workshop_base()
    shared = {"preset": "smoke", "base": "base", "env.task.steps": 30, "eval.episodes": 32, "eval.every": 0}
    shared |= {"skills.steps": 640, "ppo.lr": 0.01, "ppo.gamma": 0, "tune.factor": 1, "kl": 0, "quiet": True}
    trained, plain = (outrider.train("deckard", **shared | {"skills.most": most}) for most in (16, 0))
    assert (len(trained["sub_policies"]), plain["sub_policies"], plain["target_verified"]) == (3, {}, True)
    assert trained["eval"]["test"]["success_rate"] > plain["eval"]["test"]["success_rate"] + 0.3


def test_minecraft_with_a_vpt_base_against_the_stand_in(monkeypatch):
    games, (base, _) = minecraft.install(monkeypatch), minecraft.write_vpt(Path())
    nodes = [
        {"name": "log"},
        {"name": "planks", "recipe": [["log", 1]]},
        {"name": "cobblestone", "tool": "wooden_pickaxe"},
    ]
    Path("guide.json").write_text(json.dumps([*nodes, {"name": "wooden_pickaxe", "recipe": [["planks", 3]]}]))
    small = {"skills": {"steps": 1, "count": 1, "episode_steps": 12}, "ppo.rollout_steps": 8, "ppo.minibatches": 1}
    small |= {"env.count": 1, "env.workers": 0, "eval.count": 1, "eval.validation_episodes": 1}
    small |= {"explore.collect_steps": 4}
    result = outrider.train(
        "deckard", preset="minecraft", base=base, guide="guide.json", target="cobblestone", **QUICK | small
    )
    found = {name: node["how"] for name, node in result["verified"].items()}
    assert found["planks"] == "1 log"
    assert found["cobblestone"] == "gathered with wooden_pickaxe"
    assert list(result["sub_policies"]) == ["log", "cobblestone"]
    assert result["eval"]["test"]["success_rate"] == 1
    assert not any(action["drop"] == "1" for game in games for action in game.actions)


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"target": "bel"}, "Did you mean 'bell'"),
        ({"env": "CartPole-v1"}, "has no items"),
        ({"guide": "absent.json"}, "Cannot read absent.json"),
        ({"guide": "workshop", "guide.model": "x"}, "not both"),
        ({"env.kwargs.ready": False}, "Name the policy to start from"),
        ({"skills.ready.reed": "absent"}, "absent is missing"),
        ({"explore.known": str(Path(guide.__file__).parent / "guides/crafter.json")}, "cannot be taken as verified"),
    ],
)
def test_bad_input_is_refused_before_anything_is_kept(settings, fault):
    with pytest.raises(outrider.InputError, match=fault):
        explore(out="run", **settings)
    assert not Path("run").exists()


def test_the_small_preset_fits_itself_to_a_world_of_the_users_own():
    world = f"{Path(__file__).parents[3]}/examples/quarry.py:Quarry"
    brief = {"skills": {"steps": 64, "count": 2}, "base.steps": 1, "eval.validation_episodes": 1}
    result = outrider.train("deckard", preset="small", env=world, target="mallet", out="run", **QUICK | brief)
    assert result["verified"]["mallet"]["how"] == "2 wood" and "wood" in result["sub_policies"]
    stored = tomllib.loads(Path("run/config.toml").read_text())
    assert (stored["explore"]["goal_steps"], stored["skills"]["episode_steps"]) == (100, 100)


def test_the_small_preset_says_how_to_make_a_world_before_it_trains_a_base():
    with pytest.raises(outrider.InputError, match=r"needs a world .* outrider\.World"):
        outrider.train("deckard", preset="small", env="CartPole-v1", out="run", quiet=True)
    assert not Path("run").exists()
