"""A policy as a folder that is fit for a model hub: its file, a card, its settings and a video."""

import io
import re
import shlex
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

import tomli_w
from ruamel.yaml import YAML

from outrider.core import archive, hub
from outrider.core.errors import InputError
from outrider.core.imports import callee
from outrider.core.notes import note
from outrider.core.settings import as_table, named_code, overlay, walk
from outrider.data.new_folders import new_folder
from outrider.policies.policy_file import PolicyFile
from outrider.runtime.run import Result

_VIDEO = "replay.mp4"  # the name under which the hub shows it
_FIGURES = {"return_mean": "Mean return", "return_std": "Its standard deviation", "success_rate": "Success"}


def is_folder_name(target: Path) -> bool:
    """Any other name with a suffix is more likely a slip for .onnx than a folder's."""
    return target.is_dir() or not re.fullmatch(r"\.[A-Za-z]\w*", target.suffix)


def write_folder(target: Path, file: PolicyFile, result: Result, film: Callable[[Path], object]) -> list[str]:
    """`result` holds the scores, and where it is known, what the training took. Returns the files' names."""
    config = _without_local_paths(file.config)
    method = _local_part_removed(file.method)
    with new_folder(target) as folder:
        shared = PolicyFile(method, config, file.spec, file.translator, file.policy).state_dict()
        archive.write(folder / hub.POLICY, shared)
        settings = {"method": method} | as_table(config)
        if "budget" not in result:
            del settings["steps"]
        (folder / "config.toml").write_text(tomli_w.dumps(settings | result.get("budget", {})), encoding="utf-8")
        try:
            film(folder / _VIDEO)
        except InputError as error:
            note(f"No video: {error}")
        card = _card(method, config, result, has_video=(folder / _VIDEO).exists())
        (folder / "README.md").write_text(card, encoding="utf-8")
        return sorted(path.name for path in folder.iterdir())


def _without_local_paths(config: Any) -> Any:
    changes: dict[str, Any] = {"log.source_files": ()}
    for name, field, _, value in walk(config):
        if field.metadata.get("file") or field.metadata.get("code"):
            changes[name] = _local_part_removed(value)
    return overlay(config, changes)


def _local_part_removed(value: Any) -> Any:
    if isinstance(value, dict):
        # An argument such as /cmd_vel may be no path at all.
        return {key: _local_part_removed(entry) if _holds_a_file(entry) else entry for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_local_part_removed, value))
    if not (isinstance(value, str) and value.startswith(("/", "~", ".."))):
        return value
    return PurePath(callee(value)).name + value.removeprefix(callee(value))


def _holds_a_file(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_a_file, value.values() if isinstance(value, dict) else value))
    return _local_part_removed(value) != value and Path(value).expanduser().exists()


def _card(method: str, config: Any, result: Result, has_video: bool) -> str:
    task = config.env.id or "a dataset"
    lines = [f"# {_code(method)} on {_code(task)}", "", "This policy was trained with Outrider."]
    if "env_steps" in result:
        lines[-1] += " It took {env_steps:,} steps, {updates:,} updates and {cpu_seconds:,.0f} CPU-seconds.".format(
            **result
        )
    if has_video:
        lines += ["", f'<video controls src="{_VIDEO}"></video>']
    for split, score in result["eval"].items():
        lines += ["", f"One run scored this in {score['episodes']} {split} episodes, with {score['actions']} actions."]
        lines += ["", "| Figure | Score |", "|---|---|"]
        lines += [f"| {title} | {score[name]:,.4g} |" for name, title in _FIGURES.items() if name in score]
    code = named_code(config) | ({"method": method} if ":" in method else {})
    trust = [word for name in code.values() for word in ("--trust", name)]
    commands = {
        "Score it": ["outrider", "eval", "hf://OWNER/NAME", *trust],
        "Train it again": ["outrider", "train", method, "--config", "config.toml"],
    }
    for title, words in commands.items():
        lines += ["", f"## {title}", "", *(f"    {line}" for line in shlex.join(words).splitlines())]
    if code:
        lines += ["", f"It needs code that is not in this folder: {', '.join(map(_code, code.values()))}."]
    return "\n".join([_front_matter(method, task, result["eval"]), *lines, ""])


def _code(text: str) -> str:
    return "`" + re.sub(r"[`\s]", " ", text) + "`"


def _front_matter(method: str, task: str, scores: dict[str, Any]) -> str:
    kind = "reinforcement-learning"
    about: dict[str, Any] = {"library_name": "outrider", "pipeline_tag": kind, "tags": [kind, "outrider"]}
    if score := scores.get("test"):
        metric = {"type": "mean_reward", "value": f"{score['return_mean']:.2f} +/- {score['return_std']:.2f}"}
        entry = {"task": {"type": kind}, "dataset": {"name": task, "type": task}, "metrics": [metric]}
        about["model-index"] = [{"name": method, "results": [entry]}]
    text = io.StringIO()
    YAML().dump(about, text)
    return f"---\n{text.getvalue()}---\n"
