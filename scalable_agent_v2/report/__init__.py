"""Run folders in; one page, tables and figures out. Nothing here loads TensorFlow."""

from pathlib import Path

from tabulate import tabulate


def write_report(folder: Path, *, page_only: bool = False, aloud: bool = False) -> Path:
    """Reports on a run, a study or a folder of runs, finished or not. Returns the page's path."""
    # Matplotlib and SciPy take seconds to import, which a run should not wait for at its start.
    from scalable_agent_v2.report import collect, page, results, tables

    collection = collect.collect(folder)
    measured = results.results_of(collection)
    path = page.write(collection, measured, folder, page_only=page_only)
    if aloud:  # A cluster's terminal has no browser.
        header, *rows = tables.cells(measured)
        table = tabulate(rows, header, disable_numparse=True)
        finding = results.finding(collection, measured)
        print("", table, "", finding, *page.notes(collection), f"Report: {path}", sep="\n")
    return path
