"""`make results` writes a study's own figures into the pages."""

import re
import runpy
from pathlib import Path

import outrider

ROOT = Path(__file__).resolve().parents[1]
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


def test_every_figure_that_a_page_asks_for_is_there_and_has_a_study():
    text = "".join(page.read_text() for page in RESULTS["PAGES"])
    tables = {found[2]: found[0] for found in RESULTS["TABLE"].finditer(text)}
    assert all((ROOT / f"studies/{name}.toml").exists() and "|" in table for name, table in tables.items())
    for found in RESULTS["MEAN"].finditer(text):
        assert found[2] in tables and re.search(r"\d<!---->$", found[0]), found[0]
