import csv
import json
import re
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from flags.main import exit_status
from scalable_agent_v2 import Config, load_results
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve import inspection, presets
from scalable_agent_v2.run import display
from scalable_agent_v2.settings.config import FIELDS, LEARNING
from scalable_agent_v2.settings.method_text import method_names
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.study import run_study
from scalable_agent_v2.study.builtin import STUDIES
from scalable_agent_v2.study.files import read_study
from scalable_agent_v2.study.identity import Identities
from scalable_agent_v2.study.jobs import design_of, list_jobs
from tests.helpers import PAIR, ROOT, are_gone, finished, started, wait_for, world

OWN = "examples.own_method:PullToStart"
STUDY = """
agent = "a2c"
total_environment_frames = 4e3

[conditions."<b>good</b>"]
level_name = "tests.worlds:Match"

[conditions.bad]
Level-Name = "tests.worlds:Faulty(fault=raise)"
"""


@pytest.mark.slow
def test_a_killed_study_goes_on_past_a_failure_and_does_nothing_twice():
    Path("mine.toml").write_bytes(STUDY.replace("\n", "\r\n").encode("utf-8-sig"))
    flags = "--mode=study", "--study=mine.toml", "--seeds=1", "--parallel_runs=1"
    with started(*flags) as process:
        wait_for(
            lambda: (
                "[1/2]" in process.log.read_text()
                and len(list(Path("runs").glob("*/output.log"))) == 2
            ),
            process,
        )
        children = psutil.Process(process.pid).children(recursive=True)
    wait_for(lambda: are_gone(children), seconds=30)
    good = Path("runs", json.loads(Path("runs/mine/study.json").read_text())["runs"][0]["folder"])
    assert RunFolder(good).is_finished()
    log = (good / "output.log").read_text()
    output = finished(*flags, status=1)
    assert "2 runs, 1 of them finished" in output and "the door is locked" in output
    assert (good / "output.log").read_text() == log
    assert (
        "<b>good</b>,tests.worlds:Match,final_return" in Path("runs/mine/results.csv").read_text()
    )


def test_a_log_file_gets_news_that_counts_only_the_frames_since_the_resume(monkeypatch, capsys):
    seconds = iter([0, 20, 30, 50, 60])
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=lambda: next(seconds)))
    progress = display.StudyDisplay(total=10_000, start=4000)
    for frames in (4000, 4500, 5000, 5500):
        progress.show(frames)
    assert capsys.readouterr().out == " 50%: 5,000 frames, 02:30 left.\n"


def jobs(name, **given):
    return list_jobs(design_of(STUDIES[name], Config(**given), seeds=2), Identities())


def test_studies_share_equal_runs_and_take_flags_from_beside_them():
    given = {"tasks": [world("Match"), world("Match(variant=1)")], "frames_per_task": 1000}
    forgetting, ratios = jobs("forgetting", **given), jobs("ratios", **given)
    folders = {(job.condition, job.config.seed): job.folder for job in (*forgetting, *ratios)}
    assert folders["CLEAR", 11] == folders["50-50", 11] != folders["50-50", 12]
    assert folders["sequential", 12] == folders["100-0", 12]
    assert [job.plan.config.total_environment_frames for job in forgetting[:6]] == [2000] * 2 + [
        4000
    ] * 4
    assert len({job.folder for job in forgetting}) == 12


def test_runs_from_before_an_edit_are_not_reused_in_silence(monkeypatch, caplog):
    job = jobs("a2c")[0]
    job.folder.path.mkdir(parents=True)
    job.folder.write_config(job.plan.record, job.plan.spec)
    run_study("a2c", Config(), seeds=1, dry_run=True)
    assert not caplog.text
    monkeypatch.setattr("scalable_agent_v2.storage.folder._source_digest", lambda: "edited")
    run_study("a2c", Config(), seeds=1, dry_run=True)
    assert "changed since 1 of the runs" in caplog.text


@pytest.mark.parametrize("name", sorted(set(STUDIES) - {"forgetting", "ratios", "league"}))
def test_each_built_in_study_has_distinct_valid_conditions(name):
    if engine := {"reproduce_ppo": "mujoco", "reproduce_continual_world": "metaworld"}.get(name):
        pytest.importorskip(engine)
    found = jobs(name)
    assert len({job.folder for job in found}) == len(found) >= 3


@pytest.mark.slow
def test_a_reproduction_prints_our_figure_beside_the_published_one(capsys):
    flags = "--study=reproduce_plasticity", "--conditions=CartPole reset", "--seeds=1"
    assert exit_status([*flags, "--frames_per_task=800", "--total_environment_frames=1600"]) == 0
    table = capsys.readouterr().out.partition("beside Tang")[2]
    ours = load_results("runs/reproduce_plasticity").training_return.mean()
    assert re.search(rf"CartPole reset +300 +{ours:.1f} +1\n", table), table
    assert re.search(r"Acrobot none +-373 +not run", table)
    assert "not the published experiment: ours has another --frames_per_task" in table


def test_the_league_gives_each_method_one_learner_and_three_trials():
    design = design_of(STUDIES["league"], Config(tasks=PAIR), seeds=1)
    assert len(design.sweeps) == 13 and {len(own) for own in design.sweeps.values()} == {3}
    with inspection.remembering():
        found = list_jobs(design, Identities())
    learners = (
        {
            k: x
            for k, x in job.plan.config.given().items()
            if FIELDS[k].metadata["group"] == LEARNING
        }
        for job in found
    )
    assert len({repr(each) for each in learners}) == 1 and len({x.folder for x in found}) == 18


@pytest.mark.parametrize(
    "text, advice",
    [
        ("", "0 conditions"),
        ("[a]\ncore = lstm", "quotes"),
        ("[a]\nbatchsize = 2", "batch_size?"),
        ("[conditions.0.5]\ndiscounting = 0.5", "with a dot"),
        ("[a]\nseed = 2", "command line"),
    ],
)
def test_a_wrong_study_file_gets_advice(text, advice):
    Path("mine.toml").write_text(text)
    with pytest.raises(ConfigError, match=advice):
        read_study(Path("mine.toml"))


@pytest.mark.slow
def test_a_finished_study_is_found_after_the_defaults_have_changed(monkeypatch, capsys, caplog):
    text = (ROOT / "examples/replay_or_not.toml").read_text()
    text = f"evaluations_per_phase = 1\ntest_num_episodes = 2\n{text[text.index('[cond') :]}"
    Path("mine.toml").write_text(text)
    flags = ["--study=mine.toml", "--seeds=1", "--tasks=minatar/breakout,minatar/asterix"]
    assert exit_status([*flags, "--frames_per_task=700"]) == 0
    said = capsys.readouterr().out
    assert "conditions differ" not in said  # They have one learner.
    with Path("runs/mine/results.csv").open() as file:
        ran = {row["condition"]: method_names(row["method"]) for row in csv.DictReader(file)}
    assert ran == {"CLEAR": "clear", "no replay": "none", "mine": f"clear,{OWN}"}
    assert f"{OWN}(cost=0.1)" in said and OWN in Path("runs/mine/report.html").read_text()
    (_, defaults), *_ = presets.read("impala.toml")
    monkeypatch.setitem(defaults, "learning_rate", 0.5)
    monkeypatch.setitem(defaults, "momentum", 0.0)  # As a new flag would be.
    assert exit_status([*flags, "--frames_per_task=7e2", "--dry_run"]) == 0
    assert "3 runs, 3 of them finished" in capsys.readouterr().out
    assert "keeps the defaults that it began with: --learning_rate=0.003" in caplog.text
    assert exit_status([*flags, "--frames_per_task=800", "--dry_run"]) == 0
    assert "3 runs, 0 of them finished" in capsys.readouterr().out


def test_a_given_method_joins_a_comparison_or_has_its_replay_varied():
    found = jobs("methods", tasks=PAIR, method=OWN)[:6]
    assert found[-1].condition == OWN and found[-1].config.method == f"{OWN}(cost=0.01)"
    found = jobs("ratios", tasks=PAIR, method=f"{OWN},replay")[:4]
    assert [job.plan.replay_ratio for job in found] == [0, 0.25, 0.5, 1]
    assert [method_names(job.config.method) for job in found] == ["none", *[f"{OWN},replay"] * 3]
    found = jobs("capacity", tasks=PAIR, total_environment_frames=10**6)[:3]
    assert [job.plan.replay.replay_capacity_frames for job in found] == [500_000, 50_000, 5000]


def test_the_references_of_a_study_file_are_specialists_and_simultaneous_training():
    tasks = 'tasks = {goal = "tests.worlds:Match", maze = "tests.worlds:Match(variant=1)"}'
    conditions = "[conditions.Separate]\ndiscounting = 0.5\n[conditions.simultaneous]\n[ours]"
    Path("mine.toml").write_text(f"{tasks}\n{conditions}")
    listed = list_jobs(design_of(read_study(Path("mine.toml")), Config(), seeds=1), Identities())
    assert [(x.condition, x.config.level_name, x.config.discounting) for x in listed] == [
        ("Separate", "goal", 0.5),
        ("Separate", "maze", 0.5),
        ("simultaneous", "simultaneous", 0.99),
        ("ours", "sequential", 0.99),
    ]


def test_a_report_is_replaced_only_by_its_own_study_or_by_one_that_includes_it(monkeypatch):
    monkeypatch.setattr("scalable_agent_v2.study.processes.run_all", lambda *_: [])
    reported = []
    monkeypatch.setattr(
        "scalable_agent_v2.study.runner.write_report", lambda x, **_: reported.append(x.name)
    )
    for folder, discount in (("one", 0.5), ("two", 0.9)):
        Path(folder).mkdir()
        text = f'tasks = ["{PAIR[0]}"]\ndiscounting = {discount}\n[a]\n[b]\nhidden_layers = 1'
        Path(folder, "study.toml").write_text(text)
    one, two = "--study=one/study.toml", "--study=two/study.toml"
    commands = [one, "--conditions=a"], [one], [two], [one, "--hidden_size=9"], [one, "--seeds=1"]
    for flags in (*commands, [two, "--seeds=4"]):
        assert exit_status(flags) == 0
    part, whole, other, wider, fewer_seeds, other_again = reported
    assert part == whole == fewer_seeds == "study" and other == other_again
    assert len({whole, other, wider}) == 3
    assert exit_status([f"--level_name={PAIR[0]}", "--logdir=runs/study"]) == 2
    assert [path.name for path in Path("runs/study").iterdir()] == ["study.json"]
