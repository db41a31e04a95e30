"""Programs keep working, and stored data keeps opening."""

import functools
import io
import json
import lzma
import tarfile
import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import safetensors
import tomli_w
from safetensors.numpy import load_file, save_file

import outrider
from outrider import datasets
from outrider.cli.main import main
from outrider.core import archive
from outrider.runtime.folder import RunFolder
from tests import public_api
from tests.stored.make import STUDY
from tests.support import record, rows, smoke

STORED = sorted(Path(__file__).with_name("stored").glob("format-*.tar.xz"))
WHOLE = [packed for packed in STORED if "variants" not in packed.name]
"""Those with a run of every method, a dataset and a study."""


@functools.cache
def decompressed(packed):
    return lzma.decompress(packed.read_bytes())


def unpack(packed, *folders):
    with tarfile.open(fileobj=io.BytesIO(decompressed(packed))) as file:
        file.extractall(members=[member for member in file if member.name.startswith(folders)], filter="data")


def stored_runs():
    for packed in STORED:
        with tarfile.open(fileobj=io.BytesIO(decompressed(packed))) as file:
            names = [name for name in file.getnames() if name.count("/") == 1 and name.startswith("runs/")]
        yield from (pytest.param(packed, name, id=f"{packed.name.partition('.')[0]}/{name}") for name in names)


def test_no_public_name_flag_or_setting_has_gone():
    promised, offered = json.loads(public_api.PROMISED.read_text()), public_api.offered()
    assert public_api.withdrawn(promised, offered) == []
    assert public_api.withdrawn(offered, promised) == [], "record what is new: python -m tests.public_api"


def test_a_withdrawn_name_would_be_noticed():
    offered = public_api.offered()
    fewer = offered | {"names of outrider": set(offered["names of outrider"]) - {"train"}}
    assert public_api.withdrawn(offered, fewer) == ["names of outrider: train"]


@pytest.mark.parametrize(("packed", "folder"), list(stored_runs()))
def test_a_stored_run_opens_whole_and_goes_on(packed, folder):
    unpack(packed, f"{folder}/", "data", *["runs/amago/"] * ("amago" in folder))  # two began from it
    before, logged = RunFolder(folder).read_result(), rows(folder)

    archive.write(Path("again.safetensors"), {"weights": outrider.load(folder).policy.state_dict()})
    stored, loaded = (
        Counter(array.tobytes() for array in load_file(file).values())
        for file in (f"{folder}/policy.safetensors", "again.safetensors")
    )
    assert stored and stored <= loaded  # under whatever names
    scored = outrider.evaluate(folder)["eval"]["test"]
    # MountainCar's starts are drawn otherwise now, and dbed36c chose other test episodes of a mixture of tasks.
    if "MountainCar" not in before["env"] and (packed.name, before["method"]) != ("format-1.tar.xz", "leap"):
        assert scored["return_mean"] == pytest.approx(before["eval"]["test"]["return_mean"], rel=1e-3)
    if Path(folder, "checkpoints/best.safetensors").exists():
        assert outrider.evaluate(folder, checkpoint="best")["eval"]["test"]["episodes"] == 2
    assert outrider.resume(folder, quiet=True) == before | {"folder": folder}
    repeated = outrider.train(before["method"], config=f"{folder}/config.toml", out=folder, quiet=True)
    assert repeated == before | {"folder": folder}

    after = outrider.resume(folder, steps=3 * record(folder)["reached"] // 2, quiet=True)
    assert after["updates"] > before["updates"] or after["target_verified"]  # deckard stops at its target
    assert rows(folder)[: len(logged)] == logged
    reasons = [reason for resume in record(folder)["resumes"] for reason in resume.get("reason", "").split(";")]
    assert [reason for reason in reasons if reason and " and is now " not in reason] == []  # but for packages' versions


@pytest.mark.parametrize("packed", WHOLE, ids=lambda packed: packed.name)
def test_a_stored_dataset_opens_and_a_stored_study_gains_a_seed(packed):
    unpack(packed, "data", "study")
    info = datasets.info("data0")
    assert info["episodes"] == 8 and info["reward_sum"] == info["steps"] == len(np.load("data0/reward.npy"))
    assert [run["status"] for run in outrider.report("study")["runs"]] == ["finished"] * 2
    results = {path: path.read_bytes() for path in Path("study/runs").glob("*/result.json")}
    runs = outrider.run_study(STUDY | {"seeds": 3}, out="study", workers=1, quiet=True)["runs"]
    assert [run["status"] for run in runs] == ["finished"] * 3 and len(list(Path("study/runs").iterdir())) == 3
    assert all(path.read_bytes() == content for path, content in results.items())


@pytest.mark.parametrize("packed", WHOLE, ids=lambda packed: packed.name)
def test_a_default_that_has_changed_does_not_set_an_earlier_run_apart_from_its_command(packed):
    unpack(packed, "runs/amago/")
    stored = Path("runs/amago/config.toml")
    settings = tomllib.loads(stored.read_text())
    settings["eval"]["max_steps"], settings["encoder"]["start"] = 30_000, "centre"
    stored.write_text(tomli_w.dumps(settings))
    del settings["eval"]["max_steps"], settings["encoder"]["start"]
    Path("command.toml").write_text(tomli_w.dumps(settings))
    repeat = functools.partial(outrider.train, "amago", config="command.toml", out="runs/amago", quiet=True)
    if packed.name.startswith("format-1"):
        assert repeat()["eval"] == RunFolder("runs/amago").read_result()["eval"]
    else:  # there, somebody chose those values
        with pytest.raises(outrider.InputError, match=r"eval\.max_steps is 30000 there.*encoder\.start"):
            repeat()


@pytest.mark.parametrize("packed", WHOLE, ids=lambda packed: packed.name)
def test_a_stored_study_does_not_report_a_run_of_other_settings_as_its_own(packed):
    unpack(packed, "study")
    stored = next(Path("study/runs").glob("*/config.toml"))
    settings = tomllib.loads(stored.read_text())
    settings["ppo"]["clip"] = 0.77
    stored.write_text(tomli_w.dumps(settings))
    with pytest.raises(outrider.InputError, match=r"ppo\.clip is 0\.77 there"):
        outrider.run_study(STUDY, out="study", workers=1, quiet=True)


@pytest.mark.parametrize("packed", WHOLE, ids=lambda packed: packed.name)
def test_a_stored_adapter_is_trained_on(packed):
    unpack(packed, "runs/finetune/")
    settings = smoke("finetune") | {"base.path": "runs/finetune/stages/ppo", "steps": 1, "quiet": True}
    stored = load_file("runs/finetune/adapter.safetensors")
    for adapter in ("runs/finetune", ""):
        folder = outrider.train("finetune", adapter=adapter, ppo={"lr": 1e-12}, **settings)["folder"]
        written = load_file(f"{folder}/adapter.safetensors")
        assert all(np.allclose(written[name], array, atol=1e-8) for name, array in stored.items()) == bool(adapter)


def raise_in_json(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))


def raise_in_archive(path):
    with safetensors.safe_open(path, framework="numpy") as file:
        header = json.loads(file.metadata()["outrider"]) | {"format": 99}
    save_file(load_file(path), path, {"outrider": json.dumps(header)})


@pytest.mark.parametrize(
    ("pattern", "command"),
    [
        ("runs/ppo/run.json", "resume runs/ppo"),
        ("runs/ppo/policy.safetensors", "eval runs/ppo"),
        ("runs/ppo/checkpoints/step-*", "resume runs/ppo --steps 1e5"),
        ("data0/dataset.json", "data info data0"),
        ("study/study.json", "report study"),
    ],
)
def test_a_newer_format_is_refused_and_left_as_it_is(pattern, command, capfd):
    unpack(STORED[-1], "runs/ppo/", "data", "study")
    [path] = Path().glob(pattern)
    (raise_in_json if path.suffix == ".json" else raise_in_archive)(path)
    content = path.read_bytes()
    assert main(command.split()) == 2 and path.read_bytes() == content
    assert "has format 99, but this Outrider reads up to" in capfd.readouterr().err
