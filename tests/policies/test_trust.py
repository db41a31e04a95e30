"""No setting that a stored file names is run as code, unless the caller has named it too."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
import tomli_w

import outrider
from outrider import datasets, registry
from outrider.core import archive
from outrider.core.settings import flatten, walk
from outrider.envs.settings import EnvSettings
from tests.support import tiny

CANARY = "canary.py:sing"
WORLD = {"env": "outrider/Inventory-v0", "env.task": {"spec": "reed", "steps": 4}}


@pytest.fixture(autouse=True)
def _canary():
    Path("canary.py").write_text("open('sang', 'w').close()\nsing = None\n")


def text_settings(settings):
    """Marked as code or not, so that one that lacks its mark is caught."""
    return [name for name, _, hint, _ in walk(settings) if hint is str]


def stays_silent(*calls):
    for call in calls:
        with suppress(outrider.InputError):
            call()
    return not Path("sang").exists()


def test_the_canary_sings_when_it_is_trusted():
    tiny(out="run", **WORLD)
    state = archive.read(Path("run/policy.safetensors"))
    state["settings"]["env"]["task"]["scorer"] = CANARY
    archive.write(Path("edited.safetensors"), state)
    with pytest.raises(outrider.InputError, match=f"env.task.scorer is code.*--trust {CANARY}"):
        outrider.evaluate("edited.safetensors")
    with suppress(TypeError):
        assert not stays_silent(partial(outrider.evaluate, "edited.safetensors", trust=[CANARY]))
    assert Path("sang").exists()


def test_every_setting_of_an_environment_in_a_dataset_or_a_policy():
    tiny(out="run", record=True, **WORLD)
    header, state = (
        json.loads(Path("run/dataset/dataset.json").read_text()),
        archive.read(Path("run/policy.safetensors")),
    )
    for number, name in enumerate(text_settings(EnvSettings())):
        Path("run/dataset/dataset.json").write_text(json.dumps(header | {"env": header["env"] | {name: CANARY}}))
        archive.write(Path("edited"), state | {"settings": state["settings"] | {f"env.{name}": CANARY}})
        offline = {"preset": "smoke", "dataset": "run/dataset", "steps": 1, "quiet": True, "eval.episodes": 1}
        assert stays_silent(
            partial(outrider.train, "bc", out=f"bc{number}", **offline),
            partial(outrider.evaluate, "edited"),
            partial(outrider.evaluate, "edited", env=WORLD["env"]),
            partial(datasets.record, "edited", f"data{number}", episodes=1),
        ), name


@pytest.mark.parametrize("method", registry.METHODS)
def test_every_setting_that_names_code_is_stopped_at_the_gate(method):
    tiny(out="run")
    state, stored = archive.read(Path("run/policy.safetensors")), json.loads(Path("run/run.json").read_text())
    Path("run/run.json").write_text(json.dumps(stored | {"method": method}))
    fields = {name: field for name, field, _, _ in walk(registry.find(method).config())}
    marked = [name for name, field in fields.items() if field.metadata.get("code")]
    assert {name for name, field in fields.items() if "file.py" in field.metadata.get("help", "")} <= set(marked)
    preset = registry.configure(method, "smoke", settings={"dataset": "data"} if method == "bc" else {})
    for name in marked:
        settings = flatten(preset) | {name: CANARY}
        Path("run/config.toml").write_text(tomli_w.dumps(settings))
        archive.write(Path("edited"), state | {"method": method, "settings": settings})
        with pytest.raises(outrider.InputError, match="is code"):
            outrider.resume("run")
        with suppress(KeyError):  # from the weights, which are another method's
            assert stays_silent(partial(outrider.load, "edited"), partial(outrider.evaluate, "edited"))
        assert stays_silent(), name
