import codecs
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

from flags.definitions import parse
from flags.flag_files import preset_names
from flags.help import help_text
from flags.main import exit_status
from scalable_agent_v2 import Config
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.identity import default_logdir
from scalable_agent_v2.resolve.names import tidy_names
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.settings.config import FIELDS
from tests.helpers import ROOT

REMOVED = """
    replay_ratio policy_cloning_cost value_cloning_cost teacher_tau absent_cloning_cost ewc_cost
    ewc_decay learner_preset
"""
CARTPOLE = "--level_name=CartPole-v1"


def settings(*flags):
    return parse(flags)[1].given()


def test_flags_as_people_type_them():
    typed = "--Batch-Size= 1e2 ", "--core", "LSTM", "--frames_per_task=800,000", "--nodeterministic"
    expected = {"batch_size": 100, "core": "lstm", "frames_per_task": (800_000,)}
    assert settings(*typed) == expected | {"deterministic": False}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flag_files_as_editors_save_them(encoding):
    text = '# Mine\r\n\r\n  --seed = 4  # why\r\n--logdir="a é #2" # or "b"\r\n'
    text += "--deterministic\r\n--core lstm"
    Path("my.flags").write_bytes(codecs.encode(text, encoding))
    expected = {"seed": 5, "logdir": "a é #2", "deterministic": True, "core": "lstm"}
    assert settings("--flagfile=my.flags", "--seed=5") == expected


@pytest.mark.parametrize("name", preset_names())
def test_presets_are_valid(name):
    given = settings(f"--flagfile={name}")
    assert given and Config(**given).given().keys() == given.keys()


@pytest.mark.parametrize("name", FIELDS)
def test_every_flag_takes_or_names_an_odd_value(name):
    assert f"--{name} " in help_text()
    for value in ("0", "-1", "nan", "inf", "1e999", "9" * 40, "", " ", "\0", "a,b"):
        try:
            taken = settings(f"--{name}={value}")[name]
        except ConfigError as error:
            assert f"--{name} is" in str(error)
        else:
            assert taken == taken and taken != float("inf")


@pytest.mark.parametrize(
    "flags, advice",
    [
        ("", "--level_name=sequential"),
        ("--learning_rat=1", "--learning_rate?"),
        ("--mode=trian", "train?"),
        ("--level_name=sequencial", "sequential?"),
        ("--tasks=minatar/brekout", "minatar/breakout?"),
        ("--level_name=Cartpole-v9", "CartPole-v"),
        ("--level_name=PongNoFrameskip-v4", "give atari/pong"),
        ("--level_name=SpaceInvadersDeterministic-v0", "give atari/space_invaders"),
        ("--level_name=no_module:Id", "no_module"),
        ("--level_name=sequential --method=clear(replay_ratio=1.5)", "from 0 to 1"),
        ("--level_name=sequential --frames_per_task=1,2", "2 numbers for 3 tasks"),
        ("--level_name=sequential --frames_per_task=100,000,200,000", "one number or a list"),
        (f"{CARTPOLE} --total_environment_frames=500.000", "thousands or decimals"),
        pytest.param(f"--tasks={'a,' * 1001}", "…; give from 1 to 1,000", id="1,001 tasks"),
        ("--tasks=CartPole-v1,Pendulum-v1", "Box(-2.0, 2.0"),
        ("--level_name=tests.worlds:Unshareable", "Sequence"),
        (f"{CARTPOLE} --agent=td3", "impala, ppo, a2c, dqn"),
        (f"{CARTPOLE} --agent=dqn --entropy_cost=1", "would ignore --entropy_cost"),
        (f"{CARTPOLE} --agent=ppo --strategy=mirrored", "is for impala, dqn, td3, sac"),
        (f"{CARTPOLE} --agent=dqn --replay_capacity_frames=1e13", "PB"),
        (f"{CARTPOLE} --method=clear(replay_capacity_frames=1e14)", "_frames in --method"),
        (f"{CARTPOLE} --replay_capacity_frames=1e4", "It is for dqn, td3, sac"),
        (f"{CARTPOLE} --hidden_size=8192 --hidden_layers=64", "Lower --hidden_size"),
        (f"{CARTPOLE} --filters_scale=2", "--torso for images"),
        (f"{CARTPOLE} --vector_hidden_size=8", "both images and vectors"),
        (f"{CARTPOLE} --torso=tests.torsos:WithKeras --layer_norm", "a built-in --torso"),
        *(
            (f"--level_name=sequential --{removed}=1", f"There is no flag --{removed}.")
            for removed in REMOVED.split()
        ),
        (f"{CARTPOLE} --torso=nature", "images"),
        (f"{CARTPOLE} --pixel_mean=0.5", "shows images"),
        (f"{CARTPOLE} --momentum=0.9", "--optimizer=rmsprop"),
        (f"{CARTPOLE} --logdir=gs://bucket/run", "file system"),
        (f"{CARTPOLE} --init_from=nowhere", "holds no run"),
        (f"{CARTPOLE} --strategy=multi_worker", "TF_CONFIG"),
        (f"{CARTPOLE} --video", "--mode=test"),
        ("--mode=test --logdir=nowhere", "no run in"),
        ("--mode=study --study=forgeting", "forgetting?"),
        ("--mode=study --study=ratios --method=clear(replay_ratio=1)", "differ in replay_ratio"),
        ("--mode=study --study=capacity --method=ewc", "has no replay"),
        ("--flagfile=nowhere", "no file"),
        ("--flagfile=/dev/null", "no flags"),
    ],
)
def test_wrong_use_exits_with_2_and_advice_and_writes_nothing(flags, advice, capsys, monkeypatch):
    monkeypatch.delitem(gymnasium.registry, "PongNoFrameskip-v4", raising=False)  # From ale_py.
    assert exit_status(flags.split()) == 2
    assert advice in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_the_folder_follows_the_flags_that_shape_the_result():
    def folder(*flags):
        return default_logdir(tidy_names(parse(flags)[1]))

    plain = folder("--level_name=sequential")
    assert plain.startswith("runs/impala-sequential-1-")
    assert plain == folder("--level_name=Sequential", "--checkpoint_seconds=7")
    assert plain != folder("--level_name=sequential", "--method=none")


def test_a_replay_holds_half_the_run_and_a_sequence_keeps_its_rate():
    plan = resolve(Config(level_name="sequential", method="clear"))
    assert (plan.replay_ratio, plan.config.learning_rate_schedule) == (0.5, "constant")
    assert plan.replay.replay_capacity_frames * 2 == plan.schedule.total_frames == 4_800_000


def test_help_and_reports_load_no_tensorflow():
    program = (
        "import sys, flags.main, scalable_agent_v2.report.page, scalable_agent_v2.study;"
        "flags.main.exit_status(['--help']); sys.exit('tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True)
    assert done.returncode == 0 and b"Against forgetting" in done.stdout


def test_training_spends_no_memory_on_libraries_that_it_does_not_use():
    program = """
import sys
from scalable_agent_v2.backend import startup
startup.spare_keras_extras()
startup.start_tensorflow()
import scalable_agent_v2.run.train, scalable_agent_v2.training.impala.trainer
unused = {"grpc", "jax", "matplotlib", "pandas", "scipy.ndimage", "scipy.signal"}
print(*unused & sys.modules.keys())
import matplotlib, pandas, scipy.ndimage  # A report or a user's environment still can.
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).split() == []
