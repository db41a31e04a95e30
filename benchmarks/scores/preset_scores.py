"""Copies each measured preset's score and cost from docs/results/ into its file, for `outrider list presets`.

The second line of such a file is `# measured as ROW in STUDY: FIGURES`. ROW is a method of that study's table, and
the figures are written here.
"""

import re
import statistics
from pathlib import Path

FILES = sorted((Path(__file__).resolve().parents[2] / "src/outrider/methods").glob("*/presets/*/*.toml"))
MEASURED = re.compile(r"^(# measured as (.+) in (\S+):).*$", re.MULTILINE)


def table_of(page, study):
    """Its rows, each by the columns' headings, and the note beneath them."""
    text = re.search(rf"<!-- (?:study|margins|experiment): {study} -->\n(.*?)<!-- end -->", page, re.DOTALL)[1]
    lines, _, note = text.partition("\n\n")
    header, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines.splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows], note


def middle(span):
    return statistics.fmean(float(end.replace(",", "")) for end in span.split(" to "))


def cost(steps, seconds):
    time = f"{seconds:.0f} CPU-seconds" if seconds < 120 else f"{seconds / 60:.0f} CPU-minutes"
    return f"after about {steps:,.0f} steps and {time}"


def figures(page, study, label):
    rows, note = table_of(page, study)
    if "Trained" in rows[0]:  # a table of margins ends with all its tasks together, and its note has the budget
        steps, minutes = re.search(r"([\d,]+) steps and (\d+) CPU-minutes", note).groups()
        return f"return {rows[-1]['Trained']} with one seed, {cost(middle(steps), 60 * int(minutes))}"
    [row] = [row for row in rows if row["Method"] == label]
    heading = next(name for name in row if name not in ("Task", "Method"))
    seeds = int(row.get("Seeds", len(row[heading].split(", "))))
    score = row.get("Mean", row[heading]) + (f" over {seeds} seeds" if seeds > 1 else " with one seed")
    name = heading.removesuffix(" by seed").lower()
    return f"{name} {score}, {cost(middle(row['Steps']), middle(row['CPU-seconds']))}"


def filled(preset, page):
    return MEASURED.sub(lambda found: f"{found[1]} {figures(page, found[3], found[2])}", preset)


def store(page, study):
    for file in FILES:
        if (found := MEASURED.search(file.read_text())) and found[3] == study:
            file.write_text(filled(file.read_text(), page))
