"""Run folders in; one page, tables and figures out. Nothing here loads TensorFlow."""

from pathlib import Path


def write_report(folder: Path, *, page_only: bool = False, aloud: bool = False) -> Path:
    """Reports on a run, a study or a folder of runs, finished or not. Returns the page's path."""
    # Matplotlib and SciPy take seconds to import, which a run should not wait for at its start.
    from scalable_agent_v2.report import collect, page

    return page.write(collect.collect(folder), folder, page_only=page_only, aloud=aloud)
