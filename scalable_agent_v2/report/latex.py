"""A paper's table: conditions by tasks. It needs booktabs, and nothing else."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from scalable_agent_v2.report import numbers
from scalable_agent_v2.report.results import Results

_PAGE_WIDTH, _PAGE_HEIGHT = 345, 500  # An article's, less a caption, in points.
# These are shares of the font's size, and hold for Computer Modern from 7 points up.
_LETTER, _POINT, _SCRIPT, _SIGN, _GAP, _ROW, _LINE = 0.57, 0.33, 0.49, 0.9, 0.8, 1.33, 1.2
_WIDEST_LABEL = 14.0
_ROWS_IN_A_BLOCK = 30  # A page can break only between blocks.
_AVERAGES = ("performance", "forgetting", "success")
_SPELLED = {x: f"\\{x}" for x in "&%#_{}"} | {
    "$": r"$\$$",  # The one of text needs a font that a small installation lacks.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\^{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "`": "{}`",
    "–": "--",
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψω"
_COMMENT = """\
% Final returns: interquartile means over seeds, with the distance to each end of the 95%
% interval. Averages are means over tasks; performance runs from 0 (untrained) to 1 (the best peak).
"""


class Cell(NamedTuple):
    text: str = "--"
    width: float = 1.0


class Column(NamedTuple):
    title: str
    cells: Sequence[Cell]


class Style(NamedTuple):
    font: str
    points: int
    widest_title: float
    stretch: float  # Of the rows.

    def width_of(self, column: Column) -> float:
        title = min((len(column.title) + 1) * _LETTER, self.widest_title)
        return max(title, *(cell.width for cell in column.cells))


_STYLES = (
    Style("small", 9, 7.5, 1.3),
    Style("footnotesize", 8, 6.5, 1.2),
    Style("scriptsize", 7, 4.6, 1),
)


def as_latex(results: Results) -> str:
    """Takes the largest font in which all fits a page. Columns that do not fit go on below."""
    if not (labels := list(results.collection.labels.values())):
        return "% Nothing has been evaluated.\n"
    columns = list(_columns(results))
    fits = (x for x in _STYLES if _height(labels, columns, x) <= _PAGE_HEIGHT)
    style = next(fits, _STYLES[-1])
    tables = [
        _tabular(labels, block, slice(start, start + _ROWS_IN_A_BLOCK), style)
        for start in range(0, len(labels), _ROWS_IN_A_BLOCK)
        for block in _blocks(labels, columns, style)
    ]
    if not all(result.is_final for result in results.by_task):
        tables.append(r"\noindent $^\dagger$ From an evaluation before the run's end.")
    gap = f"\\setlength{{\\tabcolsep}}{{{_GAP / 2 * style.points:.1f}pt}}"
    gap += f"\\renewcommand{{\\arraystretch}}{{{style.stretch}}}"
    body = "\\par\\smallskip\n".join(tables)
    return f"{_COMMENT}{{\\{style.font}{gap}%\n{body}\\par}}\n"


def escaped(name: str) -> str:
    """Also lets a line break between a name's parts, and within a long word."""

    def spelled(letter: str) -> str:
        if letter in _SPELLED or letter.isspace():
            return _SPELLED.get(letter, " ")
        if letter in _GREEK:
            return f"$\\{unicodedata.name(letter).split()[-1].lower().replace('amd', 'ambd')}$"
        is_set = " " < letter <= "~" or ("À" <= letter <= "ÿ" and letter not in "ÐÞðþ")
        return letter if is_set else f"U+{ord(letter):04X}"  # Plain LaTeX has no such letter.

    words = re.findall(r"[A-Z]?[a-z]+|[0-9]{1,6}|.", unicodedata.normalize("NFC", name), re.DOTALL)
    text = ""
    for word in words:
        pieces = textwrap.wrap(word, 5) if len(word) > 8 else [word]
        text += r"\allowbreak{}" * (bool(text) and text[-1] != " " and word not in " .,-)_:/")
        text += r"\-".join("".join(map(spelled, piece)) for piece in pieces)
    return text


def _columns(results: Results) -> Iterator[Column]:
    conditions, tasks = results.collection.conditions, results.collection.tasks
    finals = [(result, result.estimates["final_return"]) for result in results.by_task]
    largest = dict.fromkeys(tasks, 0.0)  # A column has one number of decimals.
    for result, final in finals:
        largest[result.task] = max(largest[result.task], abs(final.iqm))
    cells = {
        x[:2]: _cell("final_return", *final[:3], is_final=x.is_final, like=largest[x.task])
        for x, final in finals
    }
    titles = [
        task.rpartition("/")[2] if re.fullmatch(r"\w+/[\w-]+", task) else task for task in tasks
    ]
    for task, title in zip(tasks, titles if len({*titles}) == len(tasks) else tasks, strict=True):
        yield Column(title, [cells.get((condition, task), Cell()) for condition in conditions])
    for name in _AVERAGES if len(tasks) > 1 else ():
        found = {x: own[name].mean for x, own in results.averages.items() if name in own}
        own = {
            x: _cell(name, *mean, is_final=x not in results.unfinished) for x, mean in found.items()
        }
        if own:
            yield Column(f"average {name}", [own.get(x, Cell()) for x in conditions])


def _cell(
    name: str, value: float, low: float, high: float, *, is_final: bool, like: float = 0
) -> Cell:
    def typeset(number: str) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r"{\\cdot}10^{\1\2}", number)

    def width(number: str, digit: float) -> float:
        signs = number.count("-") + 2 * number.count("e")
        return sum(map(str.isdigit, number)) * digit + ("." in number) * _POINT + signs * _SIGN

    mark = "" if is_final else r"{}^\dagger"
    if math.isnan(low):
        (middle,) = numbers.written(name, value, like=like)
        return Cell(f"${typeset(middle)}{mark}$", width(middle, _LETTER) + bool(mark))
    middle, above, below = numbers.written(
        name, value, max(high - value, 0), max(value - low, 0), like=like
    )
    text = f"${{{typeset(middle)}}}^{{+{typeset(above)}}}_{{-{typeset(below)}}}{mark}$"
    scripts = _SIGN + max(width(above, _SCRIPT), width(below, _SCRIPT))
    return Cell(text, width(middle, _LETTER) + scripts + bool(mark))


def _label_width(labels: Sequence[str]) -> float:
    return min(max(map(len, [*labels, "condition"])) * _LETTER, _WIDEST_LABEL)


def _blocks(labels: Sequence[str], columns: Sequence[Column], style: Style) -> list[list[Column]]:
    blocks: list[list[Column]] = [[]]
    for column in columns:
        width = sum(style.width_of(each) + _GAP for each in (*blocks[-1], column))
        if blocks[-1] and (_label_width(labels) + width) * style.points > _PAGE_WIDTH:
            blocks.append([])
        blocks[-1].append(column)
    return blocks


def _height(labels: Sequence[str], columns: Sequence[Column], style: Style) -> float:
    def further_lines(text: str, width: float) -> float:
        letters = re.sub("[MW]", "nn", re.sub("[^ -ÿ]", "U+0000", text))  # These are wider.
        return _LINE * (len(textwrap.wrap(letters, round(width / _LETTER))) - 1)

    rows = sum(
        _ROW * style.stretch + further_lines(label, _label_width(labels)) for label in labels
    )
    titles = (
        max(further_lines(column.title, style.width_of(column)) for column in block)
        for block in _blocks(labels, columns, style)
    )
    return style.points * sum(rows + 3 * _ROW + title for title in titles)  # With the rules.


def _tabular(labels: Sequence[str], block: Sequence[Column], rows: slice, style: Style) -> str:
    def box(text: str, width: float, place: str, ragged: str) -> str:
        size = f"[{place}]{{{width * style.points:.1f}pt}}"
        return f"\\parbox{size}{{\\ragged{ragged}\\hspace{{0pt}}{escaped(text)}\\strut}}"

    header = ["condition", *(box(x.title, style.width_of(x), "b", "left") for x in block)]
    body = [
        [box(labels[row], _label_width(labels), "t", "right"), *(x.cells[row].text for x in block)]
        for row in range(len(labels))[rows]
    ]
    head, *lines = (" & ".join(cells) + r" \\" for cells in (header, *body))
    start = f"\\noindent\\begin{{tabular}}{{@{{}}l{'r' * len(block)}@{{}}}}"
    end = r"\bottomrule", r"\end{tabular}"
    return "\n".join([start, r"\toprule", head, r"\midrule", *lines, *end])
