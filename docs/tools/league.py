"""Writes the league's tables in the manual from the stored rows: python -m docs.tools.league"""

import re
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from scalable_agent_v2.report import conditions, numbers
from scalable_agent_v2.report.collect import SEPARATE, collect
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.study.builtin import LEAGUE_ROWS

ROOT = Path(__file__).parents[2]
_GAMES = {"freeway": "Freeway", "breakout": "Breakout", "space_invaders": "Space Invaders"}
_TOLD = {"nothing": "nothing", "boundaries": "the boundaries", "task": "the task"}
_HEADLINES = {
    "clear": "**CLEAR, the default**",
    "none": "`none`: nothing against forgetting",
    "simultaneous": "simultaneous: all three games at once",
    SEPARATE: "separate: a specialist for each game",
    "modules": "[`modules`](docs/modules.md): a network for each game that it discovers",
}


def pages() -> dict[Path, str]:
    """Each page as it should be. A table is found by its first header cell."""
    cells = dict(_cells(Results(collect(LEAGUE_ROWS))))
    games = [*_GAMES.values()]
    headlines = {label: cells[name] for name, label in _HEADLINES.items()}
    scores = ["Is told", "Performance", *games, "Forgetting"]
    tables = {
        "README.md": _table("Final return", headlines, ["Parameters", *games]),
        "docs/results.md": _table(
            "In the league", cells, [*scores, "Parameters", "Replay, MB", "Minutes"]
        ),
    }
    return {ROOT / name: _with_table(ROOT / name, table) for name, table in tables.items()}


def _cells(results: Results) -> Iterator[tuple[str, dict[str, str]]]:
    costs = conditions.methods_and_costs(results.collection).set_index("condition")
    finals = {(x.condition, x.task): x.estimates["final_return"] for x in results.by_task}
    for name in results.ranking:
        cost, runs = costs.loc[name], len(_GAMES) if name == SEPARATE else 1
        cells = {
            "Is told": _TOLD[cost["told"]],
            "Parameters": f"{runs} × " * (runs > 1) + f"{cost['parameters'] / runs:,.0f}",
            "Replay, MB": f"{cost['replay_bytes'] / 1e6:.0f}" if cost["replay_bytes"] else "",
            "Minutes": f"{cost['seconds'] / 60:.1f}",
        }
        for game, title in _GAMES.items():
            final = finals[name, f"minatar/{game}"]
            decimals = int(game == "breakout")
            cells[title] = f"{final.iqm:.{decimals}f} ± {final.high - final.iqm:.{decimals}f}"
        for measure, average in results.averages[name].items():
            value, _, high = average.mean
            cells[measure.capitalize()] = " ± ".join(numbers.written(measure, value, high - value))
        yield name, cells


def _table(corner: str, rows: dict[str, dict[str, str]], columns: list[str]) -> str:
    body = [[name, *(cells.get(x, "") for x in columns)] for name, cells in rows.items()]
    return str(tabulate(body, [corner, *columns], "github", disable_numparse=True))


def _with_table(page: Path, table: str) -> str:
    corner = table.split("|")[1].strip()
    before, after = re.split(rf"(?m)^\| {corner} +\|.*\n(?:\|.*\n)*", page.read_text())
    return f"{before}{table}\n{after}"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
