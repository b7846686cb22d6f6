from pathlib import Path

import pandas as pd
import pytest

from flags.main import exit_status
from flags.modes import read_flag_file
from scalable_agent_v2 import Config, load_results
from scalable_agent_v2.settings.calls import read_call
from scalable_agent_v2.study.files import read_study
from scalable_agent_v2.study.jobs import design_of
from tests.helpers import PAIR, ended, started

OWN = "examples.own_method:PullToStart"
LEARNED = f"""
flagfile = "shared.flags"
[Sweep]
seeds = 1
Share = 0.75
[mine]
method = "{OWN}(cost=[1e6, 0])"
"""


def design(text, **given):
    Path("mine.toml").write_text(f"tasks = {list(PAIR)}\n{text}")
    return design_of(read_study(Path("mine.toml"), read_flag_file), Config(**given), seeds=2)


def values(text, **given):
    return {x: [t.values for t in own] for x, own in design(text, **given).sweeps.items()}


@pytest.mark.slow
def test_two_commands_share_a_sweep_whose_winner_runs_on_other_seeds(capsys):
    Path("in a folder").mkdir()
    Path("in a folder/mine.toml").write_text(LEARNED)
    shared = "--mode=train --level_name=tests.worlds:Match --total_environment_frames=6000"
    shared += " --agent=a2c --learning_rate=0.02"
    Path("in a folder/shared.flags").write_text("\r\n".join(shared.split()))
    flags = "--study=in a folder/mine.toml", "--seeds=1", "--parallel_runs=1"
    with started(*flags) as one, started(*flags) as other:
        said = ended(one) + ended(other)
    assert said.count("The winner of mine: cost=0\n") == 2
    logs = [path.read_text() for path in Path("runs").glob("*/output.log")]
    assert [log.count("frames a second.") for log in logs] == [1, 1, 1]  # Each was trained once.
    final, tuned = load_results("runs/mine"), load_results("runs/mine-tuning")
    assert (final.seed.tolist(), tuned.seed.tolist()) == ([11], [1, 1])
    assert final.method[0] == f"{OWN}(cost=0.0)" and final.final_return[0] > 0.5
    trials = pd.read_csv("runs/mine/sweep.csv")
    assert trials.chosen.tolist() == [False, True] and trials.score[1] > trials.score[0] + 0.4
    assert (final.frames[0], *tuned.frames) == pytest.approx((6000, 4500, 4500), abs=200)
    page = Path("runs/mine/report.html").read_text()
    assert "cost=1000000.0" in page and "1, on 75% of the frames" in page
    assert exit_status([flags[0], "--seeds=2", "--dry_run"]) == 0
    assert "Study mine: 2 runs, 1 of them finished" in capsys.readouterr().out


def test_some_conditions_have_the_trials_and_runs_that_the_whole_study_gives_them(capsys):
    design("""
        [plain]
        method = "none"
        ["CLEAR, tuned"]
        method = "clear(replay_ratio=[0.25, 0.5])"
        [ewc]
        method = "ewc(cost=[1, 2])"
    """)

    def listed(*flags):
        assert exit_status(["--study=mine.toml", "--seeds=1", "--dry_run", *flags]) == 0
        lines = capsys.readouterr().out.splitlines()
        return [line.split() for line in lines if line.endswith("to run")], lines[-1]

    whole, _ = listed()
    part, then = listed("--conditions= Plain, 'clear, tuned',")
    assert len(part) == 6 and part == [row for row in whole if row[0] == "CLEAR,"]
    assert then.startswith("Then 2 runs")
    assert [row[0] for row in listed("--conditions=plain")[0]] == ["plain"]
    assert exit_status(["--study=mine.toml", "--conditions=ewk"]) == 2
    assert "no condition 'ewk'. Did you mean ewc?" in capsys.readouterr().err


def test_a_grid_has_every_combination_of_flags_and_settings():
    text = f"""
        learning_rate = [1e-3, 0.01]
        discounting = [0.25]
        [plain]
        method = "none"
        [own]
        learning_rate = 0.5
        frames_per_task = [1000, 2000]
        method = "clear,{OWN}(cost=[1, 2])"
    """
    assert values(text) == {
        "plain": [f"learning_rate={rate} discounting=0.25" for rate in (0.001, 0.01)],
        "own": [f"discounting=0.25 PullToStart.cost={cost}" for cost in (1, 2)],
    }
    assert "plain" not in values(
        text, learning_rate=0.1, discounting=0.5
    )  # A typed flag holds it still.


def test_a_random_search_keeps_to_its_ranges_and_grows_with_its_budget():
    text = (
        'batch_size = "4..64"\n[a]\nmethod = "ewc(cost=1e-3..1e3, decay=0..1)"\n[sweep]\nbudget = '
    )
    few, many = (design(f"{text}{budget}").sweeps["a"] for budget in (5, 200))
    assert len(many) == 200 and many[:5] == few
    drawn = pd.DataFrame([read_call(trial.flags["method"]).arguments for trial in many])
    assert 80 < (drawn.cost < 1).sum() < 120 and drawn.cost.between(1e-3, 1e3).all()
    assert 80 < (drawn.decay < 0.5).sum() < 120 and drawn.decay.nunique() > 100
    assert {trial.flags["batch_size"] for trial in many} <= {*range(4, 65)}
    assert len(values("[a]\nunroll_length = [1, 2, 3]\n[sweep]\nbudget = 2")["a"]) == 2


def test_a_condition_may_include_a_preset_and_be_named_sweep():
    ((name, flags),) = design(
        '[conditions.sweep]\nflagfile = "paper_clear"\ndiscounting = 0.25'
    ).conditions
    assert (name, flags["method"], flags["discounting"]) == ("sweep", "clear", 0.25)


@pytest.mark.parametrize(
    "text, flags, advice",
    [
        ('[a]\nlearning_rate = "1e-4..1e-2"', "", "needs a budget"),
        ("[a]\nlearning_rate = []", "", "is empty"),
        ("[a]\nlearning_rate = [0.1, -1]", "", "'a: learning_rate=-1': --learning_rate is -1"),
        ('[a]\nmethod = ["clear", "ewc"]', "", "ambiguous"),
        ('[a]\nlevel_name = ["CartPole-v1", "Acrobot-v1"]', "", "a condition for each"),
        ("[a]\ncost = [1, 2]", "", "A method's setting goes in its text"),
        ("[a]\n[sweep]\nbudget = 2\nlearning_rate = [1]", "", "go in a condition"),
        ("[a]\n[sweep]\nlearning_rate = [1, 2]", "", "go in a condition"),
        ("[condition.none]\nmethod = 'none'", "", "a line [conditions.NAME]"),
        ("[[conditions]]\nmethod = 'none'", "", "a line [conditions.NAME]"),
        ("[a]\n[sweep]\nshare = 50", "", "share is 50; give a number above 0, up to 1"),
        ("[a]\nlearning_rate = [1, 2]", "--seed=3", "--seed=4 or higher"),
        ("[a]\nlearning_rate = [1, 2]", "--evaluations_per_phase=0", "goes by evaluation"),
        ('ewc_cost = [1, 2]\n[a]\nmethod = "none"', "", "there is no flag 'ewc_cost'"),
        ('[a]\nflagfile = "absent.flags"', "", "no file and no preset"),
    ],
)
def test_a_wrong_sweep_is_refused_before_any_run(text, flags, advice, capsys):
    Path("mine.toml").write_text(f'tasks = ["tests.worlds:Match"]\n{text}')
    assert exit_status(["--study=mine.toml", *flags.split()]) == 2
    assert advice in capsys.readouterr().err and not Path("runs").exists()
