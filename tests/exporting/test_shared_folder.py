"""A folder for a model hub, and `hf://` through a local cache. Nothing here reaches the hub itself."""

import shlex
import shutil
from pathlib import Path

import huggingface_hub.constants
import pytest

import outrider
from outrider.cli.main import main
from outrider.core import hub
from outrider.exporting import shared_folder
from tests.support import contents, same_weights, tiny, world


@pytest.fixture
def publish(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    hub.policy_file.cache_clear()

    def into_cache(folder):
        repository, commit = tmp_path / "cache/models--owner--name", "a" * 40
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(commit)

    return into_cache


def test_a_shared_policy_has_its_scores_and_can_be_loaded_scored_and_trained_on(publish):
    result = tiny(out="run")
    assert outrider.export("run", "shared")["files"] == ["README.md", "config.toml", "policy.safetensors", "replay.mp4"]
    card = huggingface_hub.ModelCard.load("shared/README.md")
    assert card.data.eval_results[0].metric_value.startswith(f"{result['eval']['test']['return_mean']:.2f} +/-")
    publish("shared")
    for name in ("shared", "hf://owner/name", "hf://owner/name@main"):
        assert outrider.evaluate(name)["eval"] == result["eval"]
        assert outrider.load(name).spec == outrider.load("run").spec
        child = tiny(init=name, **{"ppo.lr": 1e-30})["folder"]
        assert outrider.evaluate(child)["eval"] == result["eval"]
    [command] = [shlex.split(line) for line in card.text.splitlines() if "outrider train" in line]
    assert main([*command[1:-1], "shared/config.toml", "--out", "again"]) == 0 and same_weights("run", "again")


def test_it_names_no_local_path_and_replaces_nothing(tmp_path, capfd):
    tiny(out="parent", env=world("Constant"))
    tiny(out="run", env=world("Constant"), init=str(tmp_path / "parent"))
    assert main(["export", "run", "shared"]) == 0
    shared = contents("shared")
    assert b"--trust worlds.py:Constant" in shared["README.md"] and "No video" in capfd.readouterr().err
    assert not any(
        str(place).encode() in held for held in shared.values() for place in (tmp_path, Path(__file__).parents[1])
    )
    assert main(["eval", "shared", "--trust", world("Constant")]) == 0
    assert main(["export", "run", "shared"]) == 2 and contents("shared") == shared


@pytest.mark.parametrize(("address", "said"), [("hf://owner/other", "Cannot get"), ("hf://name", "no address")])
def test_a_policy_that_is_not_there_is_refused(address, said, publish, capfd):
    for command in (["eval"], ["train", "ppo", "--preset", "smoke", "--init"]):
        assert main([*command, address]) == 2 and said in capfd.readouterr().err


def test_files_lose_their_folder_at_any_depth_and_other_text_stays(tmp_path):
    (file := tmp_path / "map.txt").touch()
    others = {"topic": "/cmd_vel", "prompt": "x" * 300}
    shared = shared_folder._local_part_removed({"world": {"maps": [str(file)]} | others} | others)
    assert shared == {"world": {"maps": ["map.txt"]} | others} | others
