"""`make results` writes a study's own figures into the pages."""

import re
import runpy
from pathlib import Path

import pytest

import outrider
from outrider.cli.main import main
from outrider.study.baselines import suites

ROOT = Path(__file__).resolve().parents[1]
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks/scores")
    RESULTS = runpy.run_path(str(ROOT / "benchmarks/scores/results.py"))


def test_a_studys_table_and_means_are_filled_in_and_those_of_others_are_left():
    study = {"methods": {"A": {"method": "ppo"}}, "preset": "smoke", "seeds": [20, 21], "steps": 128}
    report = outrider.run_study(study, out="mine", workers=1, quiet=True, settings={"eval.episodes": 1})
    first, second = (run["score"] for run in report["runs"])
    other = "<!--other: A-->7<!---->\n<!-- study: other -->\nkept\n<!-- end -->\n"
    page = RESULTS["filled"](
        f"{other}<!--mine: A-->old<!---->\n<!-- study: mine -->\nold\n<!-- end -->", "mine", report
    )
    assert page.startswith(other) and "old" not in page and "Seeds 20, 21 of" in page
    figure = RESULTS["figure"]
    assert f"<!--mine: A-->{figure((first + second) / 2)}<!---->" in page
    assert f"| A | {figure(first)}, {figure(second)} | {figure((first + second) / 2)} |" in page


def test_tasks_with_attempts_get_a_column_each_and_others_share_one():
    def runs(*attempts):
        return [{"return_mean": sum(returns), "return_by_attempt": returns} for returns in attempts]

    games = [{"ninja": runs([1, 2], [3, 6]), "leaper": runs([0, 1])}]
    columns = RESULTS["study_tables"].part_columns(games, "return_mean")
    assert columns == {"ninja": ["6.00 (2.00, 4.00)"], "leaper": ["1.00 (0.00, 1.00)"]}
    levels = [{"easy": [{"return_mean": 1}], "hard": [{"return_mean": 0.5}]}]
    assert RESULTS["study_tables"].part_columns(levels, "return_mean") == {"Mean at easy, hard": ["1.00, 0.50"]}


def test_a_lead_is_counted_level_by_level_so_that_the_levels_own_spread_drops_out():
    control = [("game", [level, level]) for level in (0, 100, 200)]
    trained = [("game", [level, level + lead]) for level, lead in ((0, 1), (100, 2), (200, 3))]
    _, [row, pooled] = RESULTS["study_tables"].margins.table(trained, control)
    assert row == ["game", "3", "202.00", "200.00", "+2.00 ± 0.58", "3.5", "100.00, 102.00", "+2.00 ± 0.58"]
    assert pooled == ["all", *row[1:]]
    with pytest.raises(SystemExit, match="different tasks"):
        RESULTS["study_tables"].margins.table(trained, [("other", returns) for _, returns in control])


def test_every_preset_says_where_it_stands_and_a_measured_one_has_the_figures_of_its_study(capsys):
    scores, page = RESULTS["preset_scores"], RESULTS["all_text"]()
    for file in scores.FILES:
        assert scores.filled(file.read_text(), page) == file.read_text(), f"make results has not written {file}"
    assert main(["list", "presets"]) == 0
    standings = capsys.readouterr().out.splitlines()[2::3]
    assert len(standings) == len(scores.FILES)
    for standing in standings:
        assert re.match(r" +(a paper's|measured as .*\d|the default|a check|no study)", standing), standing


def test_a_presets_figures_are_the_mean_and_the_middle_cost_of_its_row():
    table = "| Method | Return by seed | Mean | Steps | CPU-seconds |\n|---|---|---|---|---|\n"
    table += "| A | 1.00, 2.00 | 1.50 | 1,000 | 100 to 260 |\n| B | 0.00, 0.00 | 0.00 | 1,000 | 5 |\n"
    page = f"<!-- study: mine -->\n{table}\nSeeds.\n<!-- end -->"
    line = RESULTS["preset_scores"].filled("# measured as A in mine: old", page)
    assert line == "# measured as A in mine: return 1.50 over 2 seeds, after about 1,000 steps and 3 CPU-minutes"


def test_every_figure_that_a_page_asks_for_is_there_and_has_a_study():
    text = RESULTS["all_text"]()
    tables = {found[2]: found[0] for found in RESULTS["TABLE"].finditer(text)}
    for name, table in tables.items():
        is_known = (ROOT / f"studies/{name}.toml").exists() or name in (*suites(), *RESULTS["experiments"].EXPERIMENTS)
        assert is_known and "|" in table, name
    for found in RESULTS["MEAN"].finditer(text):
        assert found[2] in tables and re.search(r"\d<!---->$", found[0]), found[0]


def test_no_table_of_our_scores_is_typed_by_hand_or_has_a_seed_that_was_tuned_on():
    for page in ROOT.glob("docs/results/*.md"):
        typed = RESULTS["TABLE"].sub("", page.read_text())
        for heading in re.findall(r"^(\|.*)\n\|---", typed, re.MULTILINE):
            is_score = re.search(r"\b(return|success|score)\b", heading, re.IGNORECASE)
            assert not is_score or heading.startswith("| Published") or page.name == "speed.md", heading
        for seeds in re.findall(r"^(?:Seeds|One seed,) ([\d, to]+) of `", page.read_text(), re.MULTILINE):
            assert min(map(int, re.findall(r"\d+", seeds))) >= 10, (page.name, seeds)


def test_a_missing_input_leaves_its_table_and_the_others_are_still_written(monkeypatch):
    page = Path("page.md")
    old = "<!-- experiment: deckard-inventory -->\nold\n<!-- end -->\n"
    page.write_text(f"{old}<!-- experiment: lake-yardsticks -->\n<!-- end -->\n")
    monkeypatch.setitem(RESULTS["main"].__globals__, "PAGES", [page])
    monkeypatch.delenv("OUTRIDER_REFERENCE_DATA", raising=False)
    monkeypatch.setattr("sys.argv", ["results.py"])
    with pytest.raises(SystemExit, match="deckard-inventory is left as it was"):
        RESULTS["main"]()
    assert page.read_text().startswith(old)
    fixed, remembering = map(float, re.findall(r"\| (\d\.\d\d) \|", page.read_text()))
    assert 0 < fixed < remembering <= 5
