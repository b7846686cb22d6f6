"""Result rows stand in for runs that have gone, and the league's come with the package."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from flags.main import exit_status
from scalable_agent_v2 import Config, load_results
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.report import canvas, figures, words, write_report
from scalable_agent_v2.report.collect import Collection, Run, collect
from scalable_agent_v2.report.results import Results
from scalable_agent_v2.resolve import inspection
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.storage.result_rows import find_rows
from scalable_agent_v2.study import league
from scalable_agent_v2.study.builtin import LEAGUE_ROWS, STUDIES
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import design_of, list_jobs
from tests.helpers import PAIR, run

OWN = "examples.own_method:PullToStart"
TABLES = "scores", "curves", "matrix", "pairs", "results", "averages", "conditions"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A study of one run, with its report."""
    root = tmp_path_factory.mktemp("runs")
    settings = {"agent": "dqn", "frames_per_task": 400, "warmup_frames": 100}
    run(None, 800, str(root / "run"), tasks=PAIR, **settings)
    manifest = {"format": 3, "name": "study", "command": "python experiment.py"}
    manifest["runs"] = [{"condition": "mine", "folder": "run"}]
    (root / "study").mkdir()
    (root / "study/study.json").write_text(json.dumps(manifest))
    write_report(root / "study")
    return root


def numbers(folder, table):
    return load_results(folder, table).drop(columns=["run", "results"], errors="ignore")


def test_a_study_or_its_rows_alone_give_the_same_tables_without_the_runs(reported, capsys):
    shutil.copytree(reported / "study", "study")
    shutil.copytree(reported / "study/rows", "rows")
    for table in TABLES:
        for folder in ("study", "rows"):
            pd.testing.assert_frame_equal(
                numbers(folder, table), numbers(reported / "study", table)
            )
    assert numbers("rows", "scores").training_return.notna().all()
    assert exit_status(["--mode=report", "--logdir=rows"]) == 0
    assert "Stored rows, whose runs are not here: mine from version" in capsys.readouterr().out
    text = Path("rows/run.rows.jsonl").read_text()
    assert str(reported) not in text and len(text) < 10_000


def test_rows_of_one_name_and_other_settings_are_not_pooled(reported):
    shutil.copytree(reported / "study/rows", "rows")
    text = Path("rows/run.rows.jsonl").read_text()
    other = text.replace('"seed": 1,', '"seed": 2,').replace('"n_step": 6', '"n_step": 2')
    Path("rows/other.rows.jsonl").write_text(other.replace("\n", "\r\n\r\n"))
    assert {*load_results("rows").condition} == {"mine [n_step=2]", "mine [n_step=6]"}


@pytest.mark.parametrize("lines", [0, 1, -1])
def test_rows_that_were_cut_short_are_refused(reported, lines):
    kept = (reported / "study/rows/run.rows.jsonl").read_text().splitlines(True)[:lines]
    Path("cut.rows.jsonl").write_text("".join(kept))
    with pytest.raises(ConfigError, match="cut short"):
        load_results(".")


def league_jobs(seeds=1, **settings):
    with inspection.remembering():
        design = design_of(STUDIES["league"], given := Config(**settings), seeds)
        return list_jobs(league.with_stored_rows(design, LEAGUE_ROWS, given.method), Identities())


def test_the_shipped_rows_have_todays_defaults_and_only_the_users_method_is_run():
    """If a default has changed under them, run the league again and replace the rows."""
    jobs = league_jobs(seeds=7, method=OWN)
    shipped = {rows.path for rows in find_rows(LEAGUE_ROWS)}
    assert shipped and {job.stored.path for job in jobs if job.stored} == shipped
    to_run = [(job.condition, job.config.seed) for job in jobs if not job.stored]
    assert to_run == [(OWN, seed) for seed in range(11, 18)]


def test_a_users_method_is_drawn_and_compared_with_all_even_if_it_comes_last():
    class RunHere(Run):
        is_stored = False

    stored = collect(LEAGUE_ROWS)
    *better, last = Results(stored).ranking
    assert len(better) > canvas.MAX_CONDITIONS
    runs = [RunHere(last, x.folder, x.config) if x.condition == last else x for x in stored.runs]
    results = Results(Collection("league", runs))
    assert {x.condition for x in results.comparisons if x.other == last} == {*better}
    assert f"{last} has place 17 of 17." in words.finding(results)
    (legend,) = next(figures.drawings(results)).figure.legends
    assert legend.get_texts()[0].get_text() == results.collection.labels[last]


def test_the_league_is_whole_and_its_standings_are_printed_last_with_the_best_first(capsys):
    jobs = league_jobs(seeds=5)
    assert len({job.condition for job in jobs}) == 17 and all(job.stored for job in jobs)
    assert exit_status(["--study=league", "--seeds=5", "--conditions=none,clear,separate"]) == 0
    *_, standings, _ = capsys.readouterr().out.split("\n\n")
    title, _, _, *rows = standings.splitlines()
    assert title == "Scores and costs:"
    assert [row.split()[0] for row in rows] == ["separate", "clear", "none"]
    assert "796,629" in rows[0] and "265,543" in rows[1], "There are three specialists."


def test_a_users_method_can_be_swept_as_ours_were():
    given = Config(method=f"{OWN}(cost=[0.1, 1, 10])")
    design = design_of(STUDIES["league"], given, 1)
    design = league.with_stored_rows(design, LEAGUE_ROWS, given.method)
    assert {name: len(trials) for name, trials in design.sweeps.items()} == {given.method: 3}


def test_a_penalty_that_is_given_by_its_name_alone_has_the_leagues_cost():
    names = "l2", "ewc", "ewc_per_task", "mas", "si", "progress_and_compress", "clonex"
    stored = collect(LEAGUE_ROWS).methods
    with inspection.remembering():
        for name in names:
            assert (
                resolve(Config(level_name="sequential", method=name)).config.method == stored[name]
            )


def test_the_shipped_rows_are_never_used_for_other_settings():
    jobs = league_jobs(method=OWN, entropy_cost=0.004)
    assert not any(job.stored for job in jobs) and {"none", OWN} < {x.condition for x in jobs}
