import csv
import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import outrider
from outrider.cli.main import main
from outrider.core.errors import InputError
from outrider.study.report import curves, media, tables
from outrider.study.report.collecting import collect
from tests.study.folders import make_run, make_runs


def test_known_scores_give_known_figures():
    make_runs("runs", [1, 2, 3, 100], test={"success_rate": 0.5}, train=10)
    make_runs("runs", [0, 0, 0, 2], method="dqn")
    result = outrider.report("runs")
    dqn, ppo = result["table"]
    assert (ppo["runs"], ppo["iqm"]["value"], ppo["mean"], ppo["success_rate"]) == (4, 2.5, 26.5, 0.5)
    assert (ppo["gap"]["value"], dqn["gap"], dqn["std"]) == (7.5, None, 1)
    (comparison,) = result["comparisons"]
    assert (comparison["method"], comparison["over"], comparison["probability"]["value"]) == ("ppo", "dqn", 14.5 / 16)
    assert "only 4 runs" in result["warnings"][0]
    assert result["files"] == ["runs/report.html"]


def test_every_form_shows_the_single_runs(capsys):
    make_runs("runs", [1500, -2, 30], train=0)
    assert main(["report", "runs", *(f"--out=t.{form}" for form in ("html", "md", "tex", "csv"))]) == 0
    for text in (capsys.readouterr().out, *(Path(f"t.{form}").read_text() for form in ("html", "md", "tex"))):
        assert "-2.00; 30.0; 1,500" in text.replace("$-$", "-")
    with Path("t.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert (json.loads(row["scores"]), json.loads(row["gaps"])) == ([-2, 30, 1500], [-1500, -30, 2])
    assert tables.single_runs(range(100, 130)) == "100; 101; 102; …; 127; 128; 129"


def test_equal_scores_have_a_wide_interval_where_their_limits_are_known_and_otherwise_none():
    rows = [{"env_steps": 1, "episode/success": 1}]
    make_runs("runs", [500, 500, 500], test={"success_rate": 1}, rows=rows)
    result = outrider.report("runs")
    assert result["table"][0]["iqm"] == {"value": 500, "low": None, "high": None}
    assert "all runs scored the same" in result["warnings"][-1]
    success = outrider.report("runs", score="success_rate")["table"][0]["iqm"]
    assert success["low"] < 0.1 and success["high"] == 1
    (line,) = curves.panels(collect([Path("runs")]), "return_mean")[0].lines("episode/success", "steps")
    assert line.band[:3, 0].tolist() == list(success.values())


def costly_study(options, version):
    """A grid of two, whose first point costs less."""
    runs = []
    for cost in (1, 9):
        figures = {"return_mean": 5, "success_rate": 0.5, "info": {"cost": {"sum": cost}}}
        make_run(f"study/runs/{cost}", result={"eval": {"test": figures, "validation": figures}})
        runs.append({"folder": str(cost), "arm": f"x={cost}", "task": "T", "method": "ppo", "seed": 0, "steps": 1})
    manifest = {"format": version, "options": {"score": "info.cost.sum"} | options, "tasks": {"T": {"range": [0, 10]}}}
    manifest |= {"runs": runs, "failures": {}, "grids": {"x=1": "x", "x=9": "x"}, "outside": []}
    Path("study/study.json").write_text(json.dumps(manifest))


def verdicts(**options):
    result = outrider.report("study", **options)
    [comparison] = result["comparisons"]
    assert comparison["probability"]["value"] == 1
    return [row["rank"] for row in result["table"]], comparison["method"]


def test_a_lower_score_ranks_first_and_wins_where_the_study_says_so():
    costly_study({"better": "lower"}, version=2)
    assert verdicts() == ([1, 2], "x=1")
    assert verdicts(better="higher") == ([2, 1], "x=9")
    assert outrider.report("study", score="return_mean")["better"] == "higher"
    collection = collect([Path("study")])
    assert [collection.range("T", score) for score in ("info.cost.sum", "success_rate", "return_mean")] == [
        [0, 10],
        (0, 1),
        None,
    ]


def test_a_study_of_format_1_with_a_score_from_info_is_reported_without_a_verdict(capsys):
    costly_study({}, version=1)
    assert verdicts() == ([None, None], "x=9")
    assert main(["report", "study"]) == 0
    printed = capsys.readouterr().out
    assert "x=9 scores above x=1" in printed and "Give --better" in printed
    assert verdicts(better="lower") == ([1, 2], "x=1")


def test_episodes_that_were_cut_are_counted():
    make_runs("runs", [1, 2], test={"episodes_cut": 3})
    assert "6 test episodes, in 2 of its runs, were cut" in outrider.report("runs")["warnings"][-1]


def test_enough_runs_bring_no_warning():
    make_runs("runs", range(10))
    assert outrider.report("runs")["warnings"] == []


def test_tasks_are_scaled_before_they_are_pooled():
    for method, small, large in (("ppo", [0, 0], [0, 0]), ("rnd", [1, 1], [0, 1000])):
        make_runs("runs", small, method=method, env="Small-v0")
        make_runs("runs", large, method=method, env="Large-v0")
    make_runs("runs", [1, 1], method="dqn", env="Small-v0")
    pooled = {row["method"]: row for row in outrider.report("runs")["table"] if row["task"] == "all tasks"}
    assert {method: (row["iqm"]["value"], row["mean"]) for method, row in pooled.items()} == {
        "ppo": (0, 0),
        "rnd": (1, 0.75),
    }


def test_failed_unfinished_and_damaged_runs_are_listed_and_not_counted():
    make_runs("runs", [1, 3])
    make_run("runs/failed", 50, seed=2, status="failed", error="NonFiniteError: loss is nan")
    with (make_run("runs/running", 50, seed=3, status="running") / "metrics.jsonl").open("a") as log:
        log.write('{"env_steps": 11')
    (make_run("runs/damaged", 50, seed=4) / "result.json").write_text("{")
    result = outrider.report("runs", out=["report.html", "table.md"])
    (row,) = result["table"]
    assert (row["runs"], row["failed"], row["unfinished"], row["mean"]) == (2, 2, 1, 2)
    assert all(text in Path("report.html").read_text() for text in ("loss is nan", "result.json is damaged"))
    assert "2 (+2 failed, +1 unfinished)" in Path("table.md").read_text()


def test_runs_are_grouped_by_their_settings_and_counted_once():
    for lr in (0.1, 0.2):
        for seed in (0, 1):
            make_run(f"runs/{lr}/{seed}", seed=seed, settings={"ppo": {"lr": lr, "clip": 1}, "threads": seed + 1})
    result = outrider.report("runs", "runs/0.1/0")
    assert [(row["method"], row["runs"]) for row in result["table"]] == [("ppo ppo.lr=0.1", 2), ("ppo ppo.lr=0.2", 2)]
    different, shared = tables.settings(collect([Path("runs")]))
    assert different.rows == [["threads", "1, 2", "1, 2"], ["ppo.lr", "0.1", "0.2"]]
    assert ["ppo.clip", "1"] in shared.rows
    make_run("runs/copy", settings={"ppo": {"lr": 0.1, "clip": 1}})
    assert "seed 0 more than once" in outrider.report("runs")["warnings"][-1]


def test_runs_are_named_by_what_the_user_chose():
    for lr in (1, 2):
        make_run(f"runs/{lr}", settings={"lr": lr, "final_lr": lr / 10, "derived": ["final_lr"]})
    assert [row["method"] for row in outrider.report("runs")["table"]] == ["ppo lr=1", "ppo lr=2"]


def test_runs_of_two_budgets_do_not_share_a_row():
    for seed, steps in enumerate([8192, 8192, 1024, 1024, 1024]):
        make_run(f"runs/{seed}", seed=seed, settings={"steps": steps}, result={"env_steps": steps})
    assert sorted(row["runs"] for row in outrider.report("runs")["table"]) == [2, 3]


def test_two_studies_are_pooled_only_where_their_settings_agree():
    for study, lr, seed in (("a", 0.1, 0), ("b", 0.1, 1), ("c", 0.2, 0)):
        make_run(f"{study}/runs/one", seed=seed, settings={"lr": lr})
        member = {"folder": "one", "arm": "ours", "task": "T", "method": "ppo", "seed": seed, "steps": 1}
        manifest = {"format": 1, "options": {}, "tasks": {}, "runs": [member], "failures": {}}
        Path(study, "study.json").write_text(json.dumps(manifest))
    assert [(row["method"], row["runs"]) for row in outrider.report("a", "b")["table"]] == [("ours", 2)]
    assert [row["method"] for row in outrider.report("a", "c")["table"]] == ["ours (a)", "ours (c)"]


def test_a_name_stays_text_in_every_table():
    for name in ("=1+1", "<script>", "a|b_c $5 & 10% \\input{x}\n[1]"):
        make_run(f"runs/{len(name)}", -1, method=name, env="@task")
    outrider.report("runs", out=["t.csv", "t.md", "t.tex", "t.svg", "t.pdf"])
    with Path("t.csv").open(newline="") as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert (rows["'=1+1"]["task"], rows["'=1+1"]["iqm"], "<script>" in rows) == ("'@task", "-1.0", True)
    latex, markdown = Path("t.tex").read_text(), Path("t.md").read_text()
    assert r"@task & \textless{}script\textgreater{} & 1 & $-$1.00" in latex
    assert r"a\textbar{}b\_c \$5 \& 10\% \textbackslash{}input\{x\} [1] & 1" in latex
    assert r"| \<script\> |" in markdown
    assert r"| a\|b\_c \$5 \& 10% \\input{x} [1] |" in markdown
    assert not [node for node in ElementTree.parse("t.svg").iter() if node.tag.endswith("script")]
    assert Path("t.pdf").read_bytes().startswith(b"%PDF")


def test_a_curve_is_the_iqm_over_runs_against_steps_or_time():
    make_runs("runs", [10, 20, 30, 1000], result={"references": {"oracle": 40}})
    (panel,) = curves.panels(collect([Path("runs")]), "return_mean")
    (by_steps,), (by_time,) = panel.lines("episode/return", "steps"), panel.lines("episode/return", "time")
    assert by_steps.band[0] == pytest.approx(by_steps.x / 40)
    assert by_time.band[0] == pytest.approx(by_time.x * 2.5)
    assert (by_steps.band[1] < by_steps.band[0]).all()
    assert (panel.unit, panel.references) == ("env_steps", {"oracle": 40})


@pytest.mark.parametrize(
    ("states", "x", "y"),
    [
        (["running", "running", "running", "running"], [1, 2, 3], 4),
        (["running", "failed", "finished", "finished"], [1, 2, 3, 4, 5, 6], 1.5),
    ],
)
def test_a_curve_does_not_dip_where_a_good_run_ends(states, x, y):
    """Each run is flat. The first has barely begun, and the second is far the best."""
    for seed, (length, level) in enumerate([(1, 50), (3, 9), (6, 1), (6, 2)]):
        rows = [{"env_steps": n + 1, "x/y": level} for n in range(length)]
        make_run(f"runs/{seed}", seed=seed, rows=rows, status=states[seed])
    (line,) = curves.panels(collect([Path("runs")]), "return_mean")[0].lines("x/y", "steps")
    assert (line.x.tolist(), line.band[0].tolist()) == (x, pytest.approx([y] * len(x)))
    assert line.runs[:, 0].tolist() == [50, 9, 1, 2]


def test_a_run_that_finishes_early_keeps_its_last_value():
    for seed, scores in enumerate(([0, 9], [0, 0, 0], [0, 0, 3])):
        make_run(f"runs/{seed}", seed=seed, rows=[{"env_steps": n + 1, "x/y": y} for n, y in enumerate(scores)])
    (line,) = curves.panels(collect([Path("runs")]), "return_mean")[0].lines("x/y", "steps")
    assert line.band[0].tolist() == [0, 3, 4]


def test_runs_that_validate_a_few_steps_apart_share_their_points():
    for seed in range(3):
        make_run(f"runs/{seed}", seed=seed, rows=[{"env_steps": n + 8 * seed, "x/y": seed} for n in (25_000, 50_000)])
    (line,) = curves.panels(collect([Path("runs")]), "return_mean")[0].lines("x/y", "steps")
    assert (line.x.tolist(), line.band[3].tolist()) == ([25_000, 50_000], [3, 3])


def test_thinning_a_long_log_keeps_its_ends_and_its_rare_rows():
    rows = [{"env_steps": n} | ({"validation/return_mean": n} if n % 997 == 0 else {}) for n in range(1, 5001)]
    columns = curves.read_columns(make_run("run", rows=rows) / "metrics.jsonl")
    steps, validated = columns["env_steps"], columns["validation/return_mean"]
    assert len(steps) < 400
    assert (steps[0], steps[-1], (np.diff(steps) > 0).all()) == (1, 5000, True)
    assert validated[np.isfinite(validated)].tolist() == [997, 1994, 2991, 3988, 4985]


def test_stages_and_offline_runs_have_panels_of_their_own():
    run = make_run("run", test={"return_by_attempt": [0, 2, 3]})
    make_run(run / "stages/clone", rows=[{"env_steps": 0, "updates": n, "loss/total": 1 / n} for n in (1, 2)])
    collection = collect([run])
    assert [(panel.stage, panel.unit) for panel in curves.panels(collection, "return_mean")] == [
        ("", "env_steps"),
        ("clone", "updates"),
    ]
    (line,) = curves.attempts(collection, "return")["Task-v0"]
    assert (len(collection.records), line.x.tolist(), line.band[0].tolist()) == (1, [1, 2, 3], [0, 2, 3])


def test_each_method_gets_its_share_of_the_pictures_and_links_are_not_followed(monkeypatch):
    for run in [*make_runs("runs", [1, 2]), *make_runs("runs", [1, 2], method="rnd")]:
        (run / "pictures").mkdir()
        (run / "pictures/map.png").write_bytes(b"0123456789")
        (run / "pictures/private.png").symlink_to(run.resolve() / "run.json")
    monkeypatch.setattr(media, "BUDGET_BYTES", 25)
    items, omitted = media.choose(collect([Path("runs")]))
    assert ([(item.record.arm, item.name) for item in items], omitted) == ([("ppo", "map"), ("rnd", "map")], 2)


def test_a_report_imports_neither_torch_nor_the_code_that_a_run_names():
    Path("trap.py").write_text("open('sprung', 'w')")
    make_run("run", method="trap.py:METHOD", env="trap.py:make")
    script = (
        "import sys; from outrider.cli.main import main; sys.exit(main(['report', 'run']) or 'torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0
    assert Path("run/report.html").exists()
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "does not exist"),
        ("empty", "holds no run"),
        ("run/run.json", "is neither a folder nor a table"),
        ("run --out report.docx", "must end in one of"),
        ("run --out run/run.json/report.html", "Cannot write"),
        ("run --score return_man", "Did you mean 'return_mean'"),
        ("run --curve episode/retrun", "Did you mean 'episode/return'"),
    ],
)
def test_bad_input_is_named(arguments, message, capsys):
    make_run("run")
    Path("empty").mkdir()
    assert main(["report", *arguments.split()]) == 2
    assert message in capsys.readouterr().err


def test_a_newer_study_is_refused():
    Path("study").mkdir()
    Path("study/study.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade Outrider"):
        outrider.report("study")
