"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

import outrider
from outrider.cli.main import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
    return [text for kind, text in found if kind == language]


@pytest.mark.parametrize("number", range(3))
def test_the_api_examples_run(number):
    exec(blocks("api.md", "python")[number], {"__name__": "example"})
    assert len(list(Path("runs").glob("*/result.json"))) == 1


def test_the_api_page_names_everything_public():
    page = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in outrider.__all__ if not re.search(rf"`{name}[`(]", page)] == []
    assert all(getattr(outrider, name) for name in outrider.__all__)


def test_the_example_environment_is_learnt(capfd):
    Path("corridor.py").write_text(blocks("environments.md", "python")[0])
    assert main(shlex.split(blocks("environments.md", "")[0])[1:]) == 0
    assert float(re.search(r"test:.*success ([\d.]+)", capfd.readouterr().out)[1]) > 0.9  # random play: 0.3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
