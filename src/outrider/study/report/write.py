"""A report over some folders, and writing it in the form that a file's name asks for."""

import html
import importlib.util
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

from outrider.core import files
from outrider.core.errors import InputError
from outrider.core.settings import overlay
from outrider.study.figure_settings import FigureSettings, as_lists, labels
from outrider.study.report import curves, figure, page, style, tables
from outrider.study.report.collecting import collect
from outrider.study.report.signatures import is_replaceable
from outrider.study.report.summary import check_score, summarise
from outrider.study.scores import direction

_TABLES = {"csv": tables.results_csv, "md": tables.markdown, "tex": tables.latex}
_FIGURES = ("pdf", "svg", "png")
_FORMS = ("html", *_TABLES, *_FIGURES)


class Reported(dict):
    """A report's figures, as JSON would hold them. A notebook shows its page."""

    page = ""

    def _repr_html_(self) -> str | None:
        frame = 'sandbox="allow-scripts allow-downloads" style="width: 100%; height: 640px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.page)}"></iframe>' if self.page else None


class Report:
    """`score`, `curve`, `better` and what is `chosen` of the figure, where given, replace a study's own."""

    def __init__(
        self,
        folders: Sequence[Path],
        score: str = "",
        curve: str = "",
        axis: curves.Axis = "steps",
        better: str = "",
        **chosen: Any,
    ) -> None:
        self.collection = collect(folders)
        studies = self.collection.options or [search.options for search in self.collection.searches]
        if score:
            check_score(self.collection, score)
        elif len(scores := {study.score for study in studies}) > 1:
            raise InputError(f"These studies compare {' and '.join(sorted(scores))}. Choose one with --score.")
        score = score or (studies[0].score if studies else "return_mean")
        stated = {direction(score, study.better) for study in studies if study.score == score} - {""}
        if len(stated) > 1 and not better:
            raise InputError(f"These studies disagree on whether a higher {score} is better. Choose with --better.")
        self.summary = summarise(self.collection, score, direction(score, better or min(stated, default="")))
        self._title = ", ".join(dict.fromkeys(folder.resolve().name for folder in folders[:3]))
        self._title += " and others" if len(folders) > 3 else ""
        if len(studies) == 1 and all(record.source for record in self.collection.records):
            self._title = studies[0].title or self._title
        self._curve = curve
        self._axis = axis
        self._figure = overlay(studies[0].figure if len(studies) == 1 else FigureSettings(), as_lists(chosen))

    @cached_property
    def panels(self) -> list[curves.Panel]:
        return curves.panels(self.collection, self.summary.score)

    @cached_property
    def metric(self) -> str:
        known = set().union(*(panel.metrics() for panel in self.panels))
        chosen = (study.curve for study in self.collection.options if study.curve in known)
        return curves.choose_metric(known, self._curve or next(chosen, ""))

    @cached_property
    def _arms(self) -> dict[str, str]:
        return labels(self._figure.methods, self.collection.arms(), "method")

    def charts(self) -> list[figure.Chart]:
        chosen = self._figure
        tasks = labels(chosen.tasks, dict.fromkeys(record.task for record in self.collection.records), "task")
        charts = []
        for task, label in tasks.items():
            for panel in (panel for panel in self.panels if panel.task == task):
                title = f"{label}: {panel.stage}" if panel.stage else label
                references = panel.references if self.metric in curves.RETURNS else {}
                x = "time" if self._axis == "time" else panel.unit
                axes = chosen.xlabel or style.AXES[x], chosen.ylabel or style.in_words(self.metric)
                charts.append(
                    figure.Chart(title, x, *axes, panel.lines(self.metric, self._axis, chosen.smooth), references)
                )
        for name in curves.BY_ATTEMPT:
            attempts = curves.attempts(self.collection, name)
            axes = "attempt", f"test {style.in_words(name)}"
            charts += [
                figure.Chart(label, "attempt", *axes, attempts.get(task, []), {}) for task, label in tasks.items()
            ]
        charts = [chart._replace(lines=[line for line in chart.lines if line.arm in self._arms]) for chart in charts]
        return [chart for chart in charts if chart.lines]

    def content(self, form: str) -> bytes:
        if form == "html":
            text = page.render(self._title, self.collection, self.summary, self.panels, self.metric, self._axis)
        elif form in _TABLES:
            text = _TABLES[form](self.summary)
        elif charts := self.charts():
            return figure.draw(charts, self._arms, form, self._figure.size)
        else:
            raise InputError("No run has logged anything yet, so there are no curves to draw.")
        return text.encode(errors="replace")

    def save(self, contents: dict[Path, bytes]) -> Reported:
        for path, content in contents.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                files.write_bytes(path, content)
            except OSError as error:
                raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error
        runs = [
            {"task": record.task, "method": record.arm, "seed": record.seed, "status": record.status}
            | {"score": record.compared(self.summary.score), "error": record.error}
            | {"folder": str(record.folder.path) if record.folder else ""}
            for record in self.collection.records
        ]
        reported = Reported(
            score=self.summary.score,
            better=self.summary.better,
            table=list(map(_plain, self.summary.rows)),
            comparisons=list(map(_plain, self.summary.comparisons)),
            warnings=self.summary.warnings,
            runs=runs,
            files=list(map(str, contents)),
        )
        if beside := self.summary.beside:
            reported["baselines"] = beside._asdict()
        reported.page = next((content.decode() for path, content in contents.items() if _form(path) == "html"), "")
        return reported


def report(
    *folders: str | Path,
    out: str | Path | Sequence[str | Path] | None = None,
    score: str = "",
    curve: str = "",
    axis: curves.Axis = "steps",
    better: str = "",
    **figure: Any,
) -> dict[str, Any]:
    """Write a report on runs, studies, searches and CSV files of outside scores.

    It returns the `table`, `comparisons`, `warnings`, `runs` and `files`.

    Each file in `out` takes the form of its suffix. Without any, the page is report.html. `figure` chooses what
    the curves show: `methods`, `tasks`, `xlabel`, `ylabel`, `size` and `smooth`.
    """
    paths = [Path(folder).expanduser() for folder in folders]
    if not paths:
        raise InputError("Name at least one folder: a run, a study, or one that holds several.")
    if axis not in get_args(curves.Axis):
        raise InputError(f"axis must be steps or time, not {axis!r}.")
    if out is None:
        out = (paths[0] if len(paths) == 1 and paths[0].is_dir() else Path()) / "report.html"
    targets = [Path(target).expanduser() for target in ([out] if isinstance(out, str | Path) else out)]
    for target in targets:
        if _form(target) not in _FORMS:
            raise InputError(f"{target} must end in one of: {', '.join(f'.{form}' for form in _FORMS)}.")
        if not is_replaceable(target):
            raise InputError(f"{target} exists, and is no report of Outrider's. Remove it, or choose another --out.")
    if figure and not any(_form(target) in _FIGURES for target in targets):
        raise InputError(f"{next(iter(figure))} is for a figure. Add one, such as --out curves.pdf.")
    made = Report(paths, score, curve, axis, better, **figure)
    return made.save({target: made.content(_form(target)) for target in targets})


def write_study_files(folder: Path) -> Reported:
    made = Report([folder])
    names = ["report.html", "table.csv", "table.md", "table.tex"]
    if importlib.util.find_spec("matplotlib") and made.charts():
        names.append("curves.pdf")
    contents = {folder / name: made.content(_form(Path(name))) for name in names}
    scores = tables.runs_csv(made.collection, made.summary.score).encode(errors="replace")
    contents[folder / "runs.csv"] = scores
    for path in [path for path in contents if not is_replaceable(path)]:
        del contents[path]
        made.summary.warnings.append(f"{path} is a file of your own, so it was left as it is.")
    reported = made.save(contents)
    reported["folder"] = str(folder)
    return reported


def _form(path: Path) -> str:
    return path.suffix.lower().removeprefix(".")


def _plain(entry: Any) -> dict[str, Any]:
    return {
        "method" if name == "arm" else name: value._asdict() if hasattr(value, "_asdict") else value
        for name, value in asdict(entry).items()
    }
