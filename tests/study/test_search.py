"""Searches. Most run their jobs in this process, with a method whose score is a known function of its settings."""

import json
import shutil
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import pytest

import outrider
from outrider.cli.main import main
from outrider.core.settings import overlay, setting
from outrider.runtime.execution import execute
from outrider.study.pool import Outcome
from tests.study.smoke import TINY
from tests.support import start, wait_for

ASKED = []


@dataclass(frozen=True)
class Config(outrider.TrainConfig):
    x: float = setting(0.01, "best at 1")
    idle: int = setting(1, "changes nothing")
    breaks: bool = setting(False, "fails the run")


def train(config, run):
    """Its test score is best where its validation score is worst."""
    if config.breaks or Path(f"outage-{config.x:g}-{config.seed}").exists():
        raise RuntimeError("it broke")
    ASKED.append(config)
    score = -abs(config.x - 1) - config.seed / 1000
    figures = {"return_mean": score if config.eval.final == "validation" else -score}
    return {"eval": {config.eval.final: figures | {"info": {"cost": {"last": 0, "mean": 0, "sum": -score}}}}}


METHOD = outrider.Method(Config, train, None)
SEARCH = {"methods": {"toy": {"method": METHOD}}, "steps": 30, "seeds": 2, "confirm": 2, "candidates": 16}
SEARCH |= {"ranges": {"x": {"log": [0.01, 100]}, "idle": {"uniform": [1, 9]}}}


class Here:
    size = 1

    def submit(self, job):
        future = Future()
        try:
            if job.purpose == "train":
                execute(job.folder, job.method, overlay(Config(), job.settings), train, quiet=True)
            future.set_result(Outcome("finished"))
        except RuntimeError as error:
            future.set_result(Outcome("failed", str(error)))
        return future


@pytest.fixture
def search(monkeypatch):
    ASKED.clear()
    for module in ("outrider.study.runner", "outrider.study.search.runner"):
        monkeypatch.setattr(f"{module}.open_pool", lambda *_: nullcontext(Here()))
    monkeypatch.setattr("outrider.study.shipping.packed", lambda *_: "")
    return lambda out="search", **changes: outrider.search(SEARCH | changes, out=out, quiet=True)


def ledger(folder="search"):
    return json.loads(Path(folder, "search.json").read_text())


def test_the_winner_is_chosen_on_validation_and_only_then_tested_on_fresh_seeds(search):
    result = search()
    candidates = ledger()["candidates"]
    [winner] = result["winners"]
    assert winner["settings"] == min((one["settings"] for one in candidates), key=lambda one: abs(one["x"] - 1))
    assert abs(winner["settings"]["x"] - 1) < 0.5
    splits = [(config.eval.final, config.seed) for config in ASKED]
    assert set(splits[:-4]) == {("validation", 0), ("validation", 1)} and set(splits[-4:]) == {
        ("test", 10),
        ("test", 11),
    }
    assert [row["method"] for row in result["table"]] == ["toy", "toy, tuned"]
    assert sum(one["status"] == "stopped early" for one in candidates) >= 5
    assert {config.steps for config in ASKED} == {10, 30} and sum(config.seed == 1 for config in ASKED) < 12
    assert ledger()["importance"]["toy"]["x"] > 0.5
    tuned = outrider.registry.configure(outrider.core.imports.name_of(METHOD), None, winner["files"][0])
    assert (tuned.x, tuned.steps, tuned.eval.final) == (winner["settings"]["x"], 30, "test")
    page = Path("search/report.html").read_text()
    assert "<h2>Search</h2>" in page and page.count("<circle") == 16 and "Importance" in page


def test_more_candidates_continue_a_search_and_other_ranges_are_refused(search):
    quick = {"seeds": 1, "confirm": 1, "stop_early": False}
    search(out="whole", candidates=10, **quick)
    search(candidates=8, **quick)
    search(candidates=10, **quick)
    assert ledger()["candidates"] == ledger("whole")["candidates"]
    with pytest.raises(outrider.InputError, match="differs in the ranges"):
        search(ranges={"x": {"uniform": [0, 2]}})
    shutil.rmtree("search/confirmation")
    assert outrider.report("search")["table"] == [] and "Candidate" in Path("search/report.html").read_text()


def test_a_failed_candidate_stops_no_other_and_no_settings_are_tried_twice(search):
    [winner] = search(ranges={"x": {"choices": [1, 2]}}, settings={"breaks": {"choices": [True, False]}})["winners"]
    assert winner["settings"] == {"x": 1, "breaks": False}
    assert sorted(one["error"] for one in ledger()["candidates"]) == ["", "", "it broke", "it broke"]


def test_a_search_for_a_low_cost_takes_the_course_of_one_for_a_high_return(search):
    def course(folder):
        return [(one["settings"], one["status"]) for one in ledger(folder)["candidates"]]

    quick = {"seeds": 1, "confirm": 1, "candidates": 9}
    [by_return] = search(out="return", **quick)["winners"]
    result = search(score="info.cost.sum", better="lower", **quick)
    assert course("search") == course("return") and ledger()["importance"] == ledger("return")["importance"]
    assert result["winners"][0]["settings"] == by_return["settings"]
    assert result["comparisons"][0]["probability"]["value"] == 1
    with pytest.raises(outrider.InputError, match="differs in better"):
        search(score="info.cost.sum", better="higher", **quick)


@pytest.mark.parametrize("version", [1, 2])
def test_a_repeated_search_retries_what_failed_and_counts_it(search, version):
    few = {"ranges": {"x": {"choices": [1, 2]}}, "confirm": 1}
    Path("outage-1-1").touch()
    result = search(**few)
    assert (result["winners"][0]["settings"], result["winners"][0]["failed"]) == ({"x": 2}, 1)
    assert "1 of 2 candidates of toy failed" in result["warnings"][0]
    if version == 1:
        stored = ledger() | {"format": 1}
        del stored["identity"]["better"], stored["options"]["better"]
        for candidate in stored["candidates"]:
            del candidate["failures"]
        Path("search/search.json").write_text(json.dumps(stored))
        assert outrider.report("search")["warnings"] == result["warnings"]
    Path("outage-1-1").unlink()
    ASKED.clear()
    [winner] = search(**few)["winners"]
    assert (winner["settings"], winner["failed"]) == ({"x": 1}, 0)
    assert [(config.x, config.seed) for config in ASKED] == [(1, 1), (1, 10)]
    assert "complete, after failing once" in Path("search/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ranges": {}}, "needs something to tune"),
        ({"ranges": {"x": [0, 1]}}, "x is no range"),
        ({"ranges": {"x": {"log": [0, 1]}}}, "must lie above 0"),
        ({"ranges": {"x": {"uniform": [2, 1]}}}, "a low bound and a higher one"),
        ({"ranges": {"idel": {"uniform": [1, 2]}}}, "Did you mean 'idle'"),
        ({"ranges": {"breaks": {"uniform": [False, True]}}}, "must list choices"),
        ({"ranges": {"steps": {"uniform": [1, 2]}}}, "fixed for the whole search"),
        ({"confirm": [1, 7]}, "1 is one of those for tuning"),
        ({"score": "info.cost.sum"}, "Is more or less of info.cost.sum better"),
        ({"score": "info.success.last"}, "Is more or less"),
        ({"score": "length_mean"}, "Is more or less"),
        ({"better": "less"}, 'must be "higher" or "lower"'),
        ({"grid": {"x": [1, 2]}}, "has no grid"),
        ({"envs": ["A", "B"]}, "give each its range"),
    ],
)
def test_a_wrong_search_is_refused_before_anything_is_written(search, changes, message):
    with pytest.raises(outrider.InputError, match=message):
        search(**changes)
    assert not Path("search").exists()


def test_a_killed_search_repeats_no_finished_run_and_loses_none():
    text = "method = 'ppo'\npreset = 'smoke'\nseeds = 1\nconfirm = 1\ncandidates = 4\nstop_early = false\n"
    Path("search.toml").write_text(f"{text}[ranges]\nppo.lr = {{ log = [1e-4, 1e-2] }}")
    flags = [f"--{name}={value}" for name, value in TINY.items() if not name.startswith("bonus")]
    command = ["search", "search.toml", "--out", "search", "--workers", "1", *flags]

    def results():
        return {path: path.stat().st_mtime_ns for path in Path("search").glob("runs/*/result.json")}

    process = start(*command)
    try:
        wait_for(lambda: len(results()) >= 2, process)
    finally:
        process.kill()
        process.communicate()
    before = results()
    assert main(command) == 0
    assert len(results()) == 4 and results().items() >= before.items()
    assert [one["status"] for one in ledger()["candidates"]] == ["complete"] * 4
    assert all(list(json.loads(path.read_text())["eval"]) == ["validation"] for path in results())
