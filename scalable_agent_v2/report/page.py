"""Writes report.html, and the tables and figures beside it."""

import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import matplotlib
from tabulate import tabulate

from scalable_agent_v2.report import canvas, conditions, figures, latex, tables, words
from scalable_agent_v2.report.collect import ROWS, Collection
from scalable_agent_v2.report.ownership import PAGE, write_files
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.storage import result_rows
from scalable_agent_v2.storage.folder import RunFolder

_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_MAX_ROWS_PRINTED = 60
_STANDINGS = "Scores and costs"
_BY_TASK, _AVERAGES = "Each task", "Averages over the trained tasks"
_log = logging.getLogger(__name__)


def write(collection: Collection, folder: Path, *, page_only: bool, aloud: bool) -> Path:
    results = Results(collection)
    texts: dict[str, str] = {}
    if not page_only:
        texts = dict(tables.csv_files(results)) | {"results.tex": latex.as_latex(results)}
        texts |= _result_rows(collection, folder)
    pictures, figure_files = _pictures(results, () if page_only else ("pdf", "png"))
    measured = {
        _STANDINGS: conditions.standings(collection, *tables.scores(results)),
        _AVERAGES: tables.averages(results) if len(collection.tasks) > 1 else [],
        _BY_TASK: tables.by_task(results),
        "One condition against another": tables.comparisons(results),
    }
    about = {
        "Methods": conditions.method_table(collection),
        "Other settings in which the conditions differ": conditions.difference_table(collection),
        "The sweep, on tuning seeds that no other table counts": tables.tuning(results),
    }
    measured, about = ({k: x for k, x in own.items() if x[1:]} for own in (measured, about))
    finding, notes = words.finding(results), words.notes(results)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        title=collection.title,
        finding=finding,
        measured=measured,
        about=about,
        notes=notes,
        pictures=pictures,
        commands=collection.commands,
        versions=sorted({x for run in collection.runs for x in run.versions.items()}),
    )
    files = figure_files | {name: x.encode() for name, x in (texts | {PAGE: page}).items()}
    if (path := write_files(folder, files) / PAGE).parent != folder:
        _log.warning("%s has files of yours with a report's names, so they are left alone.", folder)
    if aloud:  # A cluster's terminal has no browser.
        # The standings come last, so that they are still on the screen.
        for title, cells in sorted((about | measured).items(), key=lambda x: x[0] == _STANDINGS):
            print(f"\n{title}:\n{_as_text(cells)}")
        print("", finding, *notes, f"Report: {path}", sep="\n")
    return path


def _result_rows(collection: Collection, folder: Path) -> dict[str, str]:
    """Returns a file for each finished run. Runs in subfolders may share their last name."""
    conditions: dict[RunFolder, list[str]] = {}
    for run in (x for x in collection.runs if not x.is_stored and x.folder.is_finished()):
        conditions.setdefault(run.folder, []).append(run.condition)
    files = {}
    for run_folder, names in conditions.items():
        path, root = run_folder.path.resolve(), folder.resolve()
        name = "-".join(path.relative_to(root).parts) if root in path.parents else path.name
        files[f"{ROWS}/{name}{result_rows.SUFFIX}"] = result_rows.as_text(run_folder, names)
    return files


def _pictures(
    results: Results, formats: Sequence[str]
) -> tuple[list[tuple[str, str]], dict[str, bytes]]:
    """Returns each figure as SVG with its caption, and as a file in each of `formats`."""
    pictures, files = [], {}
    with matplotlib.rc_context(canvas.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # Browsers have more fonts.
        for name, caption, figure in figures.drawings(results):
            figure.savefig(svg := io.StringIO(), format="svg", metadata=_NO_METADATA)
            pictures.append((svg.getvalue()[svg.getvalue().index("<svg") :], caption))
            figure.set_layout_engine("none")  # It has been laid out, which is the slow part.
            for suffix in formats:
                figure.savefig(file := io.BytesIO(), format=suffix)
                files[f"figures/{name}.{suffix}"] = file.getvalue()
    return pictures, files


def _as_text(cells: tables.Cells) -> str:
    header, *rows = cells
    text = str(tabulate(rows[:_MAX_ROWS_PRINTED], header, disable_numparse=True))
    more = len(rows) - _MAX_ROWS_PRINTED
    return f"{text}\nThe page has {more:,} more rows." if more > 0 else text
