import cProfile
import csv
import os
import pstats
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pandas as pd
import pytest

from flags.main import exit_status
from scalable_agent_v2 import load_results
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.report import canvas, conditions, figures, tables, words, write_report
from scalable_agent_v2.report.collect import collect
from scalable_agent_v2.report.results import Results
from tests.helpers import ROOT
from tests.report.logs import random_study, write_run, write_study

HOSTILE = "=1+1 <script>document.title='ran'</script> $x^_ 50% &"
RETURNS = {"Simultaneous": [0, 8, 8], HOSTILE: [0, 8, 2]}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two conditions of three seeds, whose curves have three points."""
    conditions = {
        name: [{"<i>a": [x * seed / 2 for x in returns]} for seed in (1, 2, 3)]
        for name, returns in RETURNS.items()
    }
    folder = write_study(tmp_path_factory.mktemp("runs"), conditions, tasks=["<i>a", "b"])
    with (folder.parent / "run0/metrics.jsonl").open("a") as log:
        log.write('{"kind": "still being writ')
    return write_report(folder).parent


def results_of(folder):
    return Results(collect(Path(folder)))


def test_the_tables_hold_the_measures_and_keep_names_as_text(study):
    with (study / "results.csv").open() as file:
        table = {(row["condition"], row["measure"]): row for row in csv.DictReader(file)}
    final = table[f"'{HOSTILE}", "final_return"]
    assert (final["iqm"], final["seeds"]) == ("2", "3")
    assert float(table[f"'{HOSTILE}", "forgetting"]["iqm"]) == 0.75
    for name in ("scores", "curves", "matrix", "averages"):
        assert {*pd.read_csv(study / f"{name}.csv").condition} == {"Simultaneous", f"'{HOSTILE}"}
    assert {path.suffix for path in (study / "figures").glob("curves.*")} == {".pdf", ".png"}


def test_the_page_states_its_finding_and_needs_nothing_else(study):
    page = (study / "report.html").read_text()
    assert "&amp; 75%." in page  # (4 + 5) / (4 + 8) of simultaneous training's area.
    assert "Not started: late" in page
    assert "<script" not in page and "<i>" not in page and " src=" not in page


def test_the_terminal_gets_the_table_the_finding_and_the_notes(study, capsys):
    assert exit_status(["--mode=report", f"--logdir={study}"]) == 0
    said = capsys.readouterr().out
    assert "8.00 [-1.94, 17.94]" in said and "& 75%." in said and "Not started: late" in said
    assert said.endswith(f"Report: {study / 'report.html'}\n")


@pytest.mark.parametrize("mode", ["test", "export"])
def test_a_study_given_in_place_of_a_run_lists_its_runs(study, mode, capsys):
    assert exit_status([f"--mode={mode}", f"--logdir={study}"]) == 2
    assert f"--logdir={study.parent / 'run1'}  # Simultaneous, seed 2" in capsys.readouterr().err


def test_a_folder_of_runs_is_grouped_by_what_differs(study):
    table = dict(tables.csv_files(results_of(study.parent)))["results.csv"]
    assert "level_name=sequential,<i>a,final_return,2," in table


def test_a_copy_of_a_run_is_no_further_seed(tmp_path):
    write_run(tmp_path / "a backup", {"a": [0, 3, None], "b": [0, 0, None]})
    shutil.copytree(write_run(tmp_path / "run", {"a": [0, 3, 2], "b": [0, 0, 5]}), "run copy")
    results = results_of(tmp_path)
    assert [x.estimates["final_return"][::4] for x in results.by_task] == [(2, 1), (5, 1)]
    assert f"{tmp_path}/a backup; {tmp_path}/run copy." in " ".join(words.notes(results))


def test_the_matrix_and_its_figure_hold_the_logged_numbers_and_no_others(tmp_path):
    curves = {"a": [0, 459, 277, None, 11], "b": [0, 1, 300, None, 7]}
    folder = write_run(tmp_path / "run", curves, overshoot=15)
    matrix = load_results(folder, "matrix")
    assert matrix[["task", "phase", "frames", "trained", "return"]].to_numpy().tolist()[:3] == [
        ["a", 1, 115, True, 459],
        ["a", 2, 215, False, 277],
        ["a", 4, 415, False, 11],
    ]
    (axes,) = next(
        x for x in figures.drawings(results_of(folder)) if x.name == "phases"
    ).figure.axes
    shown = [text.get_text() for text in axes.texts]
    assert shown == ["459", "277", "", "11", "1", "300", "", "7"]


def test_the_average_shows_the_boundaries_and_a_score_stands_beside_its_costs(tmp_path):
    folder = write_run(tmp_path / "run", {"a": [0, 4, 2, 4], "b": [0, 0, 8, 8]})
    (folder / "replay.sqlite").write_bytes(bytes(300_000))
    results = Results(collect(folder))
    (axes,) = next(figures.drawings(results)).figure.axes
    assert [x[0] for x in (line.get_xdata() for line in axes.lines) if x[0] == x[-1]] == [100, 200]
    header, row = conditions.standings(results.collection, *tables.scores(results))
    cells = dict(zip(header, row, strict=True))
    assert (cells["performance"], cells["MB of replay"]) == ("1.00", "0.3")
    assert "parameters" in cells


def test_an_evaluation_before_the_end_is_marked_with_its_frame(tmp_path):
    results = results_of(write_run(tmp_path / "run", {"a": [0, 5, None], "b": [0, 0, None]}))
    assert tables.by_task(results)[1][3] == "5.00 ± 0.01 at frame 100"
    assert words.finding(results).startswith("Last evaluated returns, at frame 100: a 5.00")
    assert "No forgetting, as there is no evaluation at frame 200: a in" in " ".join(
        words.notes(results)
    )


def test_averages_over_tasks_worked_out_by_hand(tmp_path):
    keeps = {"a": [0, 10, 10], "b": [0.0, 0, 2], "held out": [0, 0, 7]}
    forgets = [{"a": [0, 10, x], "b": [0, 0, 4], "held out": [0, 0, 0]} for x in (0, 4)]
    options = {"tasks": ["a", "b"], "more": lambda mean: {"success_rate": mean / 10}}
    write_study(tmp_path, {"keeps": [keeps, keeps], "forgets": forgets}, **options)
    results = results_of("study")
    means = {name: tuple(x.mean) for name, x in results.averages["forgets"].items()}

    def of_two(mean, distance):
        """Student's interval for two seeds, each at this distance from their mean."""
        return pytest.approx((mean, mean - 12.7062 * distance, mean + 12.7062 * distance), 1e-5)

    assert means["performance"] == of_two(0.6, 0.1) and means["success"] == of_two(0.3, 0.1)
    # The last task counts as 0, beside the first's 1.0 and 0.6.
    assert means["forgetting"] == of_two(0.4, 0.1) == means["success_forgetting"]
    assert results.comparisons[0] == ("keeps", "forgets", "final_return", (0.5, ANY, ANY), 2)


def test_a_condition_that_did_not_finish_is_marked_in_every_table(tmp_path):
    whole, cut = {"a": [0, 4, 4], "b": [0, 0, 4]}, {"a": [0, 9, None], "b": [0, 1, None]}
    folder = write_study(tmp_path, {"whole": [whole], "crashed": [cut]})
    for name in ("results", "averages"):
        table = load_results(folder, name)
        assert (table.at_the_end == (table.condition == "whole")).all() and len(table) > 1
    assert load_results(folder, "comparisons").at_the_end.tolist() == [False]
    assert load_results(folder, "conditions").condition.tolist() == ["whole", "crashed"]
    for cells in (tables.averages, tables.comparisons):
        assert str(cells(results_of(folder))).count("(unfinished)") == 1


def test_forward_transfer_is_against_separate_training_of_the_same_seed(tmp_path):
    options = {"more": lambda mean: {"success_rate": mean / 10}}
    folder = write_study(tmp_path, {"ours": [{"a": [0, 9, 9], "b": [0, 6, 10]}]}, **options)
    alone = {"level_name": "b", "tasks": ["b"], "frames_per_task": None, "seed": 1}
    write_run(tmp_path / "not-started", {"b": [0, 8]}, **alone, **options)
    manifest = (folder / "study.json").read_text()
    (folder / "study.json").write_text(manifest.replace("late", "SEPARATE"))
    averages = results_of(folder).averages["ours"]
    for name in ("forward_transfer", "success_forward_transfer"):
        assert averages[name].mean.value == pytest.approx((0.8 - 0.4) / (1 - 0.4))
    assert averages["share_of_specialists"][::2] == ((1, ANY, ANY), 1)  # 10 of 8, on one task.
    shutil.rmtree(tmp_path / "not-started")
    write_run(tmp_path / "not-started", {"b": [2, 18]}, **alone, **options)
    assert results_of(folder).averages["ours"]["share_of_specialists"].mean.value == 10 / 16


def test_pandas_gets_a_row_for_each_seed_without_tensorflow(study):
    script = f"""
import sys
from scalable_agent_v2 import load_results
for table in ("scores", "curves", "Matrix", "training", "settings"):
    print(len(load_results({str(study)!r}, table)), end=" ")
print(load_results({str(study)!r}).final_return.tolist(), "tensorflow" in sys.modules)"""
    said = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT)
    assert said == "6 18 12 0 6 [4.0, 8.0, 12.0, 1.0, 2.0, 3.0] False\n"
    with pytest.raises(ConfigError, match="Did you mean curves"):
        load_results(study, "curve")


@pytest.mark.parametrize("grows", ["conditions", "tasks"])
def test_the_work_grows_in_proportion(grows, tmp_path):
    """Counts calls of functions, which a busy machine does not change."""

    def calls(count):
        names = {
            "conditions": ["x", "y"],
            "tasks": ["a", "b"],
            grows: [f"n{i}" for i in range(count)],
        }
        random = np.random.default_rng(0)
        folder = random_study(tmp_path / str(count), seeds=2, random=random, phases=2, **names)
        with cProfile.Profile() as profile:
            results = results_of(folder)
            list(tables.csv_files(results)), words.finding(results), words.notes(results)
        return pstats.Stats(profile).total_calls

    assert calls(80) < 4.5 * calls(20)


@pytest.mark.filterwarnings("error:constrained_layout")
def test_a_long_legend_leaves_the_panel_its_height():
    figure, (axes,) = canvas.grid(["task"], columns=3, height=2.6)
    canvas.legend(figure, {f"{i} {'long name ' * 6}": axes.plot([0, i])[0] for i in range(15)})
    figure.draw_without_rendering()
    assert axes.get_window_extent().height / figure.dpi > 1.8


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_the_page_without_a_network(study):
    offline = ["unshare", "--net", "--map-root-user"]
    if subprocess.run([*offline, "true"]).returncode:
        pytest.skip("needs network namespaces")
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking --dump-dom"
    # The namespace makes it root, as which it will not start in a sandbox.
    command = [
        *offline,
        "chromium",
        *flags.split(),
        "--no-sandbox",
        f"--user-data-dir={Path.cwd()}",
    ]
    page = (study / "report.html").as_uri()
    shown = subprocess.run([*command, page], capture_output=True, text=True, env=os.environ).stdout
    assert "<title>mine</title>" in shown and shown.count("<svg") == 2
    assert "&lt;script&gt;" in shown
