"""Printing results, for people or for programs."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import Any


def show(produce: Callable[[], dict[str, Any]], as_json: bool, describe: Callable[[dict[str, Any]], str]) -> Any:
    """With `as_json`, standard output holds the result alone, whatever an environment prints."""
    if not as_json:
        print(describe(result := produce()))
        return result
    with _stdout_to_stderr():
        result = produce()
    print(json.dumps(result, indent=2))
    return result


def describe_result(result: dict[str, Any]) -> str:
    title = f"{result['method']} on {result['env'] or 'a dataset'}, seed {result['seed']}"
    if "cpu_seconds" in result:
        title += ": {env_steps:,} steps and {updates:,} updates in {cpu_seconds:,.0f} CPU-seconds".format(**result)
    lines = [title]
    for split, score in result["eval"].items():
        lines += _describe_split(split, score)
    for goal in result.get("subgoals", ()):
        mastery = (
            "not mastered" if goal["mastered_at"] is None else f"mastered after {goal['steps_to_mastery']:,} steps"
        )
        lines.append(f"sub-goal {goal['name']}: success {goal['success_rate']:.2f} in training, {mastery}")
    if base := result.get("base"):
        score = base.get("test") or base["validation"]
        of_base = f"return {score['return_mean']:,.2f}{_other_scores(score)}"
        lines.append(f"base: {of_base}; KL to it {result['kl_to_base']:.3f}")
    if "verified" in result:
        reached = "" if not result["target"] else " with" if result["target_verified"] else " without"
        corrected = [name for name, node in result["verified"].items() if node["status"] == "corrected"]
        lines.append(
            f"verified: {len(result['verified'])} items{reached and reached + ' ' + result['target']}"
            f" in {result['iterations']:,} iterations; corrected: {', '.join(corrected[:12]) or 'none'}"
        )
    if references := result.get("references"):
        lines.append("references: " + ", ".join(f"{name} {value:,.2f}" for name, value in references.items()))
    lines += [f"warning: {warning}" for warning in result.get("warnings", ())]
    if "video" in result:
        lines.append(f"video: {Path(result.get('folder', '')) / result['video']}")
    if "folder" in result:
        lines.append(f"folder: {result['folder']}")
    return "\n".join(lines)


def describe_cost(cost: dict[str, Any]) -> str:
    """Of a run, or of a study with the `kinds` of its runs."""

    def figures(one: dict[str, Any]) -> str:
        memory, disk = (_size(one[name]) for name in ("peak_memory_bytes", "disk_bytes"))
        return f"{timedelta(seconds=round(one['wall_seconds']))}, {memory} of memory at the peak, and {disk} of disk"

    lines = [
        f"{one['method']} on {one['task']}, {one['runs']} to train: each {figures(one)}"
        for one in cost.get("kinds", ())
    ]
    at_once = f", with {cost['workers']} at a time" if "workers" in cost else ""
    return "\n".join([*lines, f"Expect about {figures(cost)}{at_once}.", *cost["remarks"], "Nothing was kept."])


def _size(count: float) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"


def describe_export(result: dict[str, Any]) -> str:
    if "files" in result:
        return f"{result['folder']}: {', '.join(result['files'])}"
    lines = [f"{result['file']}: the greedy policy of {result['method']}"]
    for side in ("inputs", "outputs"):
        lines += [f"{side}:", *(f"  {name}: {one['dtype']} {one['shape']}" for name, one in result[side].items())]
    return "\n".join(lines)


def _describe_split(split: str, score: dict[str, Any]) -> list[str]:
    cut = f" ({score['episodes_cut']} cut before their end)" if score.get("episodes_cut") else ""
    lines = [
        f"{split}: return {score['return_mean']:,.2f} (sd {score['return_std']:,.2f}){_other_scores(score)}"
        f" over {score['episodes']} episodes{cut}, {score['actions']} actions"
    ]
    for key, figures in score.get("info", {}).items():
        lines.append(f"  {key}: " + ", ".join(f"{name} {value:,.4g}" for name, value in figures.items()))
    for name, part in {"all": score, **score.get("tasks", {})}.items():
        returns, successes = (
            " ".join(f"{value:,.2f}" for value in part.get(key, ()))
            for key in ("return_by_attempt", "success_by_attempt")
        )
        if returns or part is not score:
            by_attempt = (returns and f", by attempt {returns}") + (successes and f"; success by attempt {successes}")
            lines.append(f"  {name}: return {part['return_mean']:,.2f}{by_attempt}")
    return lines


def _other_scores(score: dict[str, Any]) -> str:
    said = f", Crafter's score {score['crafter_score']:.1f}" if "crafter_score" in score else ""
    if "success_rate" in score:
        said += f", success {score['success_rate']:.2f}" + " in the last attempt" * ("success_by_attempt" in score)
    return said


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """At the level of descriptors too, since simulators print from C and from worker processes."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
