"""The guess at the tech tree: from a file, or from a language model. Its faults are reported and survived."""

import graphlib
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch

from outrider.core import files
from outrider.core.errors import InputError
from outrider.core.imports import require
from outrider.core.locations import locate
from outrider.envs.worlds.tech_tree import MAX_COUNT, Node, Tree, item_name, read_tree, write_tree
from outrider.envs.worlds.world import World
from outrider.methods.deckard.planner import needs_of
from outrider.methods.deckard.settings import GuideSettings

GUIDE_FILE = "guide.json"
ANSWERS_FILE = "answers.json"

_BUILT_IN = Path(__file__).with_name("guides")
_EXAMPLES = {
    "berry": "gathered by hand",
    "bow": "3 stick + 2 string at a table",
    "copper": "gathered with stone pickaxe",
    "rope": "2 grass",
    "brick": "1 clay + 1 coal at a furnace",
}


def open_guide(settings: GuideSettings, world: World, folder: Path, device: torch.device) -> tuple[Tree, list[str]]:
    """The guide as this world can use it, and its faults. The run keeps what it was first given."""
    kept = folder / "guide_faults.json"
    if kept.exists():
        return read_tree(folder / GUIDE_FILE)[0], files.read_json(kept)["faults"]
    if settings.model:
        answers = dict(zip(world.items, map(_asker(settings, world, device), world.items), strict=True))
        files.write_json(folder / ANSWERS_FILE, answers)
        tree, faults = parsed(answers, world)
    elif settings.path:
        built_in = {path.stem: path for path in _BUILT_IN.glob("*.json")}
        tree, faults = read_tree(built_in.get(settings.path, locate(settings.path)))
    else:
        return {}, []
    usable, more = cleaned(tree, world)
    if tree and not usable:
        raise InputError(f"{settings.path} names none of this world's items, so it is a guide to another.")
    write_tree(folder / GUIDE_FILE, usable, nested=False)
    files.write_json(kept, {"faults": faults + more})
    return usable, faults + more


def cleaned(tree: Tree, world: World) -> tuple[Tree, list[str]]:
    """Without the names that the world lacks, and without cycles."""
    items = set(world.items)
    named = dict.fromkeys(name for node in tree.values() for name in (node.name, node.tool, *node.recipe) if name)
    faults = [f"the world has no {name}" for name in named if name not in items]
    guide = {name: _without(node, named.keys() - items, world) for name, node in tree.items() if name in items}
    for name in named:
        if name in items and name not in guide:
            faults.append(f"{name} is needed but not explained, so it is taken to be gathered")
            guide[name] = Node(name)
    while True:
        try:
            graphlib.TopologicalSorter({name: needs_of(world, node) for name, node in guide.items()}).prepare()
            return guide, faults
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]  # each needs the next
            # The weakest claim goes: a bench or a tool before an ingredient.
            name, need = min(pairwise(cycle), key=lambda link: link[1] in guide[link[0]].recipe)
            faults.append(f"a cycle, {' needs '.join(cycle[:8])}: {name} is taken not to need {need}")
            guide[name] = _without(guide[name], {need}, world)


def parsed(answers: dict[str, str], world: World) -> tuple[Tree, list[str]]:
    """From answers in the words of `_EXAMPLES`."""
    tree = {}
    faults = []

    def singular(words: str) -> str:
        name = item_name(words)
        return name[:-1] if name not in world.items and name.removesuffix("s") in world.items else name

    for name, answer in answers.items():
        line = answer.strip().lower().partition("\n")[0]
        parts, benches = [*re.split(r"\bat\b", line, maxsplit=1), ""][:2]
        counted = re.findall(r"(?<![\d.])(\d{1,4}) *x? +([a-z][a-z_ ]*?) *(?=[+,.;]|\band\b|$)", parts)
        if recipe := {singular(item): int(count) for count, item in counted if 0 < int(count) <= MAX_COUNT}:
            tree[name] = Node(name, False, "", "table" in benches, "furnace" in benches, recipe)
        elif gathered := re.match(r"gathered\b(?: with (?:an? )?([a-z][a-z_ ]*))?", line):
            tree[name] = Node(name, tool=singular(gathered[1] or ""))
        else:
            faults.append(f"the answer about {name} is no recipe: {line[:60]!r}")
    return tree, faults


def _without(node: Node, names: set[str], world: World) -> Node:
    return replace(
        node,
        tool="" if node.tool in names else node.tool,
        table=node.table and world.table not in names,
        furnace=node.furnace and world.furnace not in names,
        recipe={item: count for item, count in node.recipe.items() if item not in names},
    )


def _asker(settings: GuideSettings, world: World, device: torch.device) -> Callable[[str], str]:
    """It answers greedily, so that the same model writes the same guide. No code of the model's own is run."""
    transformers = require("transformers", "llm")
    name = str(locate(settings.model))
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model = transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False, use_safetensors=True)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"Cannot load the language model {settings.model}: {reason}") from error
    model.to(device, torch.float32 if device.type == "cpu" else None)
    listed = f" Its items are: {', '.join(world.items)}.".replace("_", " ") if len(world.items) <= 64 else ""
    opening = f"Say in one line how each item is obtained in the game {settings.game}.{listed}\n"

    def ask(item: str) -> str:
        lines = [text for example, answer in _EXAMPLES.items() for text in (f"{example}:", answer)]
        lines = [opening + lines[0], *lines[1:], f"{item.replace('_', ' ')}:"]
        if tokenizer.chat_template:
            turns = [{"role": ("user", "assistant")[number % 2], "content": text} for number, text in enumerate(lines)]
            prompt = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        else:
            prompt = "".join(f" {text}\n" if number % 2 else text for number, text in enumerate(lines))
        inputs: Any = tokenizer(prompt, return_tensors="pt", add_special_tokens=not tokenizer.chat_template).to(device)
        tokens = model.generate(**inputs, max_new_tokens=24, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        return str(tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))

    return ask
