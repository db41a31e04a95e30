"""Tables in the report's page."""

from collections.abc import Sequence
from html import escape

from outrider.study.report import tables


def html_table(table: tables.Table, kind: str = "", by_task: bool = False) -> str:
    """With `by_task`, the first column becomes a heading above its rows, which leaves a phone room for the scores."""

    kinds = ["figure runs" if name.startswith("Single ") else "figure" for name in table.header]
    marks = ["" if column < table.labels else f' class="{name}"' for column, name in enumerate(kinds)]

    def line(cells: Sequence[str], tag: str) -> str:
        parts = [f"<{tag}{mark}>{escape(cell)}</{tag}>" for mark, cell in zip(marks, cells, strict=True)]
        return f"<tr>{''.join(parts[by_task:])}</tr>"

    lines = []
    for index, row in enumerate(table.rows):
        if by_task and (index == 0 or row[0] != table.rows[index - 1][0]):
            lines.append(f'<tr class="task"><th colspan="{len(row) - 1}"><span>{escape(row[0])}</span></th></tr>')
        lines.append(line(row, "td"))
    content = f"<thead>{line(table.header, 'th')}</thead><tbody>{''.join(lines)}</tbody>"
    return f'<div class="scroll" tabindex="0"><table class="{kind}">{content}</table></div>' if lines else ""


def folded(label: str, content: str) -> str:
    return f"<details><summary>{label}</summary>{content}</details>" if content else ""
