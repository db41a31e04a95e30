import tomllib
from pathlib import Path

import pytest

from outrider import registry
from outrider.core.config_files import read_table
from outrider.core.errors import InputError
from outrider.study import runner
from outrider.study.design import read_design
from outrider.study.plan import plan

FILES = sorted((Path(__file__).parents[2] / "studies").glob("*.toml"))
STUDIES = [path for path in FILES if "ranges" not in read_table(path)]


def trials(text):
    return plan(read_design(tomllib.loads(text), Path()))[0]


@pytest.mark.parametrize("path", STUDIES, ids=lambda path: path.stem)
def test_the_shipped_studies_compare_methods_or_many_seeds(path, monkeypatch):
    monkeypatch.chdir(path.parents[path.parts[::-1].index("studies")])
    planned, _ = plan(read_design(read_table(path), path.parent))
    assert len({trial.member.arm for trial in planned}) >= 2 or len(planned) >= 5
    assert len({trial.member.folder for trial in planned}) == len(planned)


def test_every_combination_comes_once_and_seed_by_seed():
    planned = trials(
        """methods = ["ppo", "rnd"]
        envs = ["CartPole-v1", "Acrobot-v1"]
        seeds = [7, 3]
        grid = { ppo.lr = [1e-3, 1e-4], "net.hidden" = [[8], [8, 8]] }"""
    )
    found = {(t.member.method, t.config.env.id, t.config.ppo.lr, t.config.net.hidden, t.config.seed) for t in planned}
    assert len(found) == len(planned) == len({trial.member.folder for trial in planned}) == 32
    assert [trial.config.seed for trial in planned] == [7] * 16 + [3] * 16
    assert (planned[1].member.arm, planned[1].member.task) == ("ppo ppo.lr=0.001 net.hidden=[8, 8]", "CartPole-v1")


def test_a_method_plays_only_the_tasks_that_it_names():
    planned = trials(
        """preset = "smoke"
        seeds = 1
        envs = ["CartPole-v1", "Acrobot-v1"]
        methods = { ppo = {}, rnd = { envs = "Acrobot-v1" } }"""
    )
    pairs = [(one.member.arm, one.member.task) for one in planned]
    assert pairs == [("ppo", "CartPole-v1"), ("ppo", "Acrobot-v1"), ("rnd", "Acrobot-v1")]


def test_a_heading_over_settings_of_the_environment_is_a_label_unless_it_is_an_id():
    headings = ("5 steps", "Acrobot-v1", "Acrobot-v99", "DeepSea")
    text = "".join(f'envs."{heading}".env.max_episode_steps = 5\n' for heading in headings)
    planned = trials(f'method = "ppo"\npreset = "smoke"\nseeds = 1\n{text}')
    assert [one.member.task for one in planned] == list(headings)
    assert [one.config.env.id for one in planned] == ["CartPole-v1", *headings[1:]]


def test_without_a_preset_runs_are_those_of_train_and_a_larger_budget_keeps_their_folders(monkeypatch):
    monkeypatch.setattr(runner, "run_design", lambda design, *_, **__: plan(design)[0])
    folders = set()
    for steps in (10_000, 20_000):
        config = registry.configure("ppo", settings={"env": "CartPole-v1", "steps": steps})
        [of_study] = trials(f'method = "ppo"\nenv = "CartPole-v1"\nseeds = 1\nsteps = {steps}')
        [of_trials] = runner.run_trials("ppo", config, "1", None, None, None)
        assert config.derived and of_study.config == of_trials.config == config
        folders |= {of_study.member.folder, of_trials.member.folder}
    assert len(folders) == 1


def test_layers_come_in_their_order():
    Path("base.toml").write_text("ppo = { epochs = 2, clip = 0.1, gamma = 0.1, gae_lambda = 0.1, lr = 0.1 }")
    (trial,) = trials(
        """preset = "smoke"
        seeds = 1
        settings.ppo = { clip = 0.2, gamma = 0.2, gae_lambda = 0.2, lr = 0.2 }
        envs.pole = { env = "CartPole-v0", ppo = { gamma = 0.3, gae_lambda = 0.3, lr = 0.3 } }
        [methods.ours]
        method = "ppo"
        config = "base.toml"
        ppo = { gae-lambda = 0.4, lr = 0.4 }
        grid.ppo.lr = [0.5]"""
    )
    ppo = trial.config.ppo
    assert (trial.config.steps, ppo.epochs) == (8192, 2)
    assert (ppo.clip, ppo.gamma, ppo.gae_lambda, ppo.lr) == (0.2, 0.3, 0.4, 0.5)
    assert (trial.member.arm, trial.member.task, trial.config.env.id) == ("ours ppo.lr=0.5", "pole", "CartPole-v0")


def test_presets_and_environment_arguments_make_tasks():
    by_preset = trials('method = "ppo"\npresets = ["smoke", "cartpole"]\nseeds = 1')
    assert [(trial.member.task, trial.config.steps) for trial in by_preset] == [("smoke", 8192), ("cartpole", 147456)]
    by_size = trials('method = "ppo"\npreset = "paper"\nenv = "A-v0"\nseeds = 1\ngrid.env.kwargs.size = [5, 7]')
    assert [(t.member.arm, t.member.task) for t in by_size] == [("ppo", f"A-v0 env.kwargs.size={n}") for n in (5, 7)]


def test_a_folder_outlives_a_new_name_or_budget_but_not_new_settings():
    def folders(entry):
        return [trial.member.folder for trial in trials(f'env = "CartPole-v1"\nseeds = 1\nmethods = [{entry}]')]

    assert folders('"ppo"') == folders('{ name = "ours", method = "ppo", steps = 5 }')
    assert folders('"ppo"') != folders('{ method = "ppo", ppo.lr = 0.5 }')
    assert len(set(folders('{ method = "ppo", grid.steps = [5, 6] }'))) == 2


def test_yaml_as_windows_saves_it_means_the_same():
    text = "methods:\r\n  - ppo\r\n  - {name: gated, method: rnd, bonus: {gate: yes}}\r\nenvs: CartPole-v1\r\n"
    Path("a.yml").write_text(text + "steps: 1e5\r\nseeds: '2'\r\nsettings:\r\ngrid:\r\n  ppo.lr: [3e-4]\r\n", "utf-16")
    assert plan(read_design(read_table(Path("a.yml")), Path()))[0] == trials(
        """methods = ["ppo", { name = "gated", method = "rnd", bonus.gate = true }]
        envs = ["CartPole-v1"]
        steps = 100_000
        seeds = 2
        grid.ppo.lr = [3e-4]"""
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = 3", "needs methods"),
        ('methods = ["pppo"]', "Did you mean 'ppo'"),
        ('methods = ["ppo", "ppo"]', "'ppo' twice"),
        ("methods = [3]", "must hold names"),
        ('methods = ["ppo"]\nseed = 3', "Did you mean 'seeds'"),
        ('methods = ["ppo"]\nseeds = 0', "between 1 and"),
        ('methods = ["ppo"]\nseeds = [1, 1]', "none twice"),
        ('methods = ["ppo"]\nseeds = [-1]', "whole numbers"),
        ('methods = ["ppo"]\nsettings.seed = 1', "sets each run's seed"),
        ('methods = ["ppo"]\nsettings.gama = 1', "ppo: There is no setting 'gama'"),
        ('methods = ["ppo"]\ngrid.ppo.lr = 0.1', "must list its values"),
        ('methods = ["ppo"]\ngrid.ppo.lr = [0.1, -1]', "must be above 0"),
        ('methods = ["ppo"]\ngrid.ppo.lr = [0.1, 1e-1]', "same settings"),
        ('methods = ["ppo"]\nenvs.A.range = [1, 1]', "a low score and a higher"),
        ('methods = ["ppo"]\nreferences.best = "high"', "must be a number"),
        ('methods = ["ppo"]\ngpus = 2', "at most 1"),
        ('methods = ["ppo"]\nseeds = 9000\ngrid.ppo.lr = [1, 2]', "18,000 runs"),
        ('methods = ["ppo"]\n[settings]\nseeds = 3', "above the first"),
        ('[methods.ppo]\nenvs = ["CartPole-v1"]', "above the first"),
        ('envs = ["CartPole-v1"]\n[methods.ppo]\nenvs = ["Cartpole-v1"]', "Did you mean 'CartPole-v1'"),
        ('envs = ["CartPole-v1", "Acrobot-v1"]\n[methods.ppo]\nenvs = "CartPole-v1"', "No method plays Acrobot-v1"),
    ],
)
def test_a_mistake_is_named(text, message):
    with pytest.raises(InputError, match=message):
        trials(text)
