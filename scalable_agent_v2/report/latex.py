"""A paper's table: conditions by tasks. It needs booktabs, and nothing else."""

import math
import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from scalable_agent_v2.report import numbers
from scalable_agent_v2.report.latex_text import escaped
from scalable_agent_v2.report.results import Results

_PAGE_WIDTH, _PAGE_HEIGHT = 345, 500  # An article's, less a caption, in points.
_COLUMN_WIDTH = 225  # Of the narrowest of the usual two-column pages.
# These are shares of the font's size, and hold for Computer Modern from 7 points up.
_LETTER, _POINT, _SCRIPT, _SIGN, _GAP, _ROW, _LINE = 0.57, 0.33, 0.49, 0.9, 0.8, 1.33, 1.2
_WIDEST_LABEL, _BOLD = 14.0, 1.17
_ROWS_IN_A_BLOCK = 30  # A page can break only between blocks.
_AVERAGES = ("performance", "forgetting", "success")
_TOLD = {"boundaries": "b", "task": "t"}
_TOLD_IN_WORDS = {"b": "Is told when the task changes.", "t": "Is told the task."}
_COMMENT = """\
% Final returns: interquartile means over seeds, with the distance to each end of the 95%
% interval. Averages are means over tasks; performance runs from 0 (untrained) to 1 (the best peak).
% Bold is the best of a column, among the conditions that have finished.
"""


class Cell(NamedTuple):
    text: str = "--"
    width: float = 1.0


class Label(NamedTuple):
    text: str
    mark: str  # Of what its method is told.


class Column(NamedTuple):
    title: str
    cells: Sequence[Cell]


class Style(NamedTuple):
    font: str
    points: int
    widest_title: float
    stretch: float  # Of the rows.
    width: int = _PAGE_WIDTH

    def width_of(self, column: Column) -> float:
        title = min((len(column.title) + 1) * _LETTER, self.widest_title)
        return max(title, *(cell.width for cell in column.cells))


_STYLES = (
    Style("small", 9, 7.5, 1.3),
    Style("footnotesize", 8, 6.5, 1.2),
    Style("scriptsize", 7, 4.6, 1),
)


def as_latex(results: Results) -> str:
    """Holds a layout for a page's whole width and one for a column's. LaTeX picks what fits."""
    collection = results.collection
    if not collection.labels:
        return "% Nothing has been evaluated.\n"
    told = {x: runs[0].folder.read_told() for x, runs in collection.by_condition.items()}
    labels = [Label(text, _TOLD.get(told[x], "")) for x, text in collection.labels.items()]
    columns = list(_columns(results))
    notes = [f"$^{x}$ {_TOLD_IN_WORDS[x]}" for x in sorted({x.mark for x in labels} - {""})]
    if not all(result.is_final for result in results.by_task):
        notes.append(r"$^\dagger$ From an evaluation before the run's end.")
    counts = [_seeds(results, condition) for condition in collection.conditions]
    if len({*counts}) == 1:
        notes.insert(0, f"{counts[0]} seed{'s' * (counts[0] != '1')}.")
    else:
        columns.insert(0, Column("seeds", [Cell(x, len(x) * _LETTER) for x in counts]))
    narrow, wide = (_layout(labels, columns, notes, x) for x in (_COLUMN_WIDTH, _PAGE_WIDTH))
    return f"{_COMMENT}\\ifdim\\linewidth<{_PAGE_WIDTH}pt\n{narrow}\\else\n{wide}\\fi\n"


def _seeds(results: Results, condition: str) -> str:
    counts = {len(own) for (name, _), own in results.counted.items() if name == condition}
    return "--".join(map(str, sorted({min(counts), max(counts)})))


def _layout(
    labels: Sequence[Label], columns: Sequence[Column], notes: Sequence[str], width: int
) -> str:
    """Takes the largest font in which all fits. Columns that do not fit go on below."""
    styles = [style._replace(width=width) for style in _STYLES]
    fitting = [x for x in styles if _height(labels, columns, x) <= _PAGE_HEIGHT] or styles[-1:]
    style = min(fitting, key=lambda each: len(_blocks(labels, columns, each)))
    tables = [
        _tabular(labels, block, slice(start, start + _ROWS_IN_A_BLOCK), style)
        for start in range(0, len(labels), _ROWS_IN_A_BLOCK)
        for block in _blocks(labels, columns, style)
    ]
    tables += [rf"\noindent {' '.join(notes)}"] if notes else []
    gap = f"\\setlength{{\\tabcolsep}}{{{_GAP / 2 * style.points:.1f}pt}}"
    gap += f"\\renewcommand{{\\arraystretch}}{{{style.stretch}}}"
    body = "\\par\\smallskip\n".join(tables)
    return f"{{\\{style.font}{gap}%\n{body}\\par}}\n"


def _columns(results: Results) -> Iterator[Column]:
    conditions, tasks = results.collection.conditions, results.collection.tasks
    finals = [(result, result.estimates["final_return"]) for result in results.by_task]
    largest = dict.fromkeys(tasks, 0.0)  # A column has one number of decimals.
    for result, final in finals:
        largest[result.task] = max(largest[result.task], abs(final.iqm))
    best = {t: _best([y.iqm for x, y in finals if x.task == t and x.is_final], max) for t in tasks}
    cells = {
        x[:2]: _cell("final_return", *final[:3], x.is_final, best[x.task], like=largest[x.task])
        for x, final in finals
    }
    titles = [
        task.rpartition("/")[2] if re.fullmatch(r"\w+/[\w-]+", task) else task for task in tasks
    ]
    for task, title in zip(tasks, titles if len({*titles}) == len(tasks) else tasks, strict=True):
        yield Column(title, [cells.get((condition, task), Cell()) for condition in conditions])
    for name in _AVERAGES if len(tasks) > 1 else ():
        found = {x: own[name].mean for x, own in results.averages.items() if name in own}
        finished = {x: mean[0] for x, mean in found.items() if x not in results.unfinished}
        leading = _best([*finished.values()], min if name == "forgetting" else max)
        own = {x: _cell(name, *mean, x in finished, leading) for x, mean in found.items()}
        if own:
            yield Column(f"average {name}", [own.get(x, Cell()) for x in conditions])


def _best(values: Sequence[float], pick: Callable[[Sequence[float]], float]) -> float:
    return pick(values) if len({*values}) > 1 else math.nan


def _cell(
    name: str, value: float, low: float, high: float, is_final: bool, best: float, like: float = 0
) -> Cell:
    def typeset(number: str) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r"{\\cdot}10^{\1\2}", number)

    def width(number: str, digit: float) -> float:
        signs = number.count("-") + 2 * number.count("e")
        return sum(map(str.isdigit, number)) * digit + ("." in number) * _POINT + signs * _SIGN

    def headline(number: str) -> str:
        return rf"\mathbf{{{typeset(number)}}}" if is_best else typeset(number)

    mark, is_best = "" if is_final else r"{}^\dagger", is_final and value == best
    letter = _LETTER * (_BOLD if is_best else 1)
    if math.isnan(low):
        (middle,) = numbers.written(name, value, like=like)
        return Cell(f"${headline(middle)}{mark}$", width(middle, letter) + bool(mark))
    middle, above, below = numbers.written(
        name, value, max(high - value, 0), max(value - low, 0), like=like
    )
    text = f"${{{headline(middle)}}}^{{+{typeset(above)}}}_{{-{typeset(below)}}}{mark}$"
    scripts = _SIGN + max(width(above, _SCRIPT), width(below, _SCRIPT))
    return Cell(text, width(middle, letter) + scripts + bool(mark))


def _label_width(labels: Sequence[Label], style: Style) -> float:
    letters = max(len("condition"), *(len(text + mark) for text, mark in labels))
    return min(letters * _LETTER, _WIDEST_LABEL * style.width / _PAGE_WIDTH)


def _blocks(labels: Sequence[Label], columns: Sequence[Column], style: Style) -> list[list[Column]]:
    blocks: list[list[Column]] = [[]]
    for column in columns:
        width = sum(style.width_of(each) + _GAP for each in (*blocks[-1], column))
        if blocks[-1] and (_label_width(labels, style) + width) * style.points > style.width:
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _height(labels: Sequence[Label], columns: Sequence[Column], style: Style) -> float:
    def further_lines(text: str, width: float) -> float:
        letters = re.sub("[MW]", "nn", re.sub("[^ -ÿ]", "U+0000", text))  # These are wider.
        return _LINE * (len(textwrap.wrap(letters, round(width / _LETTER))) - 1)

    rows = sum(
        _ROW * style.stretch + further_lines(label.text, _label_width(labels, style))
        for label in labels
    )
    titles = (
        max(further_lines(column.title, style.width_of(column)) for column in block)
        for block in _blocks(labels, columns, style)
    )
    return style.points * sum(rows + 3 * _ROW + title for title in titles)  # With the rules.


def _tabular(labels: Sequence[Label], block: Sequence[Column], rows: slice, style: Style) -> str:
    def box(text: str, width: float, place: str, ragged: str, mark: str = "") -> str:
        mark = mark and f"$^{mark}$"
        size = f"[{place}]{{{width * style.points:.1f}pt}}"
        return f"\\parbox{size}{{\\ragged{ragged}\\hspace{{0pt}}{escaped(text)}{mark}\\strut}}"

    header = ["condition", *(box(x.title, style.width_of(x), "b", "left") for x in block)]
    body = [
        [
            box(labels[row].text, _label_width(labels, style), "t", "right", labels[row].mark),
            *(x.cells[row].text for x in block),
        ]
        for row in range(len(labels))[rows]
    ]
    head, *lines = (" & ".join(cells) + r" \\" for cells in (header, *body))
    start = f"\\noindent\\begin{{tabular}}{{@{{}}l{'r' * len(block)}@{{}}}}"
    end = r"\bottomrule", r"\end{tabular}"
    return "\n".join([start, r"\toprule", head, r"\midrule", *lines, *end])
