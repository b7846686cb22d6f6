"""What a run makes of the machine that it finds. GPUs and their driver are mocks."""

import contextlib
import json
import re
import sqlite3
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from scalable_agent_v2 import Config, train
from scalable_agent_v2.backend import devices, gpus, startup
from scalable_agent_v2.cluster import hardware, strategies
from scalable_agent_v2.cluster.hosts import Hosts
from scalable_agent_v2.errors import MethodError, RunError
from scalable_agent_v2.replay import unroll_file
from scalable_agent_v2.replay.reservoir import Reservoir
from scalable_agent_v2.replay.retention import entries_of
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.storage.folder import RunFolder
from scalable_agent_v2.study import processes
from tests.helpers import ROOT, world
from tests.pinned import fixed_learner


@pytest.fixture(scope="module")
def games():
    return resolve(Config(tasks="minatar"))


def test_a_run_prints_and_stores_its_devices_and_its_real_precision(monkeypatch, capsys, caplog):
    monkeypatch.setattr(startup, "has_bfloat16", lambda: False)
    seen = []
    config = Config(level_name="minatar/breakout", total_environment_frames=640, logdir="run")
    config = config.changed(evaluations_per_phase=0, deterministic=True, num_actors=1)
    summary = train(config, lambda _: seen.append(is_op_determinism_enabled()))
    assert seen == [True] and not is_op_determinism_enabled()
    assert "Devices: CPU:0. Precision: float32. There is no GPU" in capsys.readouterr().out
    stored = json.loads(Path("run/config.json").read_text())
    assert (stored["precision"], stored["hardware"]["devices"]) == ("float32", summary["devices"])
    assert (stored["muon_step"], stored["muon_weight_decay"]) == (0.2, 0.025)
    assert RunFolder(Path("run")).read_config().precision == "auto" and not caplog.text


def test_a_gpu_that_was_asked_for_or_is_there_is_missed_aloud(games, monkeypatch, caplog):
    hardware.announce(games.changed(strategy="mirrored").cluster, games.network, games.spec)
    assert "no GPU, so this runs on the CPU" in caplog.text
    monkeypatch.delenv(gpus.VARIABLE, raising=False)
    monkeypatch.setattr(gpus, "_DRIVER", Path())
    monkeypatch.setattr(gpus, "_count", lambda: (2, ""))
    monkeypatch.setattr(gpus, "_has_libraries", lambda: False)
    hardware.announce(games.cluster, games.network, games.spec)
    assert "CUDA's libraries are missing" in caplog.text


@pytest.mark.parametrize("capability, precision", [((7, 0), "float32"), ((8, 6), "bfloat16")])
def test_the_precision_follows_the_accelerator(games, capability, precision, monkeypatch):
    monkeypatch.setattr(startup, "has_bfloat16", lambda: precision == "float32")
    assert devices.precision_of(games.changed(strategy="tpu").network) == "bfloat16"
    monkeypatch.setattr(devices, "_logical_gpus", lambda: ["/device:GPU:0"])
    monkeypatch.setattr(devices, "_gpu_details", lambda: [{"compute_capability": capability}])
    assert devices.precision_of(games.network) == precision


def test_each_run_of_a_study_gets_the_gpu_that_has_the_fewest(monkeypatch):
    def start(job, gpu):
        given.append(gpu)
        polls = iter([None] * (len(given) == 1) * 3)  # The first run outlasts the others.
        return type("Process", (), {"poll": lambda _: next(polls, 0)} | finished)()

    given, finished = [], {"communicate": lambda _: None, "returncode": 0}
    monkeypatch.setenv(gpus.VARIABLE, "GPU-a, 3")
    monkeypatch.setattr(gpus, "_count", lambda: (2, ""))
    monkeypatch.setattr(gpus, "_has_libraries", lambda: True)
    monkeypatch.setattr(processes, "_start", start)
    monkeypatch.setattr(processes.time, "sleep", lambda _: None)
    plan = SimpleNamespace(config=Config(total_environment_frames=1))
    jobs = [processes.Job("a", Config(logdir=f"{i}"), plan) for i in range(4)]
    assert processes.run_all(jobs, 2) == [] and given == ["GPU-a", "3", "3", "3"]


def test_hosts_with_gpus_use_nccl_on_ports_of_their_job(monkeypatch):
    step = {"NODELIST": "node[1-2]", "NUM_TASKS": "2", "TASKS_PER_NODE": "1(x2)", "ID": "0"}
    for name, value in step.items():
        monkeypatch.setenv(f"SLURM_STEP_{name}", value)
    monkeypatch.setenv("SLURM_PROCID", "0")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["a GPU"])
    monkeypatch.setattr(  # No server is started.
        tf.distribute,
        "MultiWorkerMirroredStrategy",
        lambda x, communication_options: (x, communication_options),
    )
    addresses = set()
    for job in range(100):
        monkeypatch.setenv("SLURM_JOB_ID", str(job))
        resolver, options = strategies._over_hosts.__wrapped__()
        addresses.add(resolver.cluster_spec().task_address("worker", 0))
    assert len(addresses) == 100 and options.implementation.name == "NCCL"


@pytest.mark.parametrize(
    "kind, raised, words",
    [
        (tf.errors.UnavailableError, RunError, "Another host"),
        (tf.errors.ResourceExhaustedError, RunError, "out of memory .*OOM.* --batch_size"),
        (tf.errors.InvalidArgumentError, tf.errors.InvalidArgumentError, "OOM"),
    ],
)
def test_only_a_lost_host_is_called_one(games, kind, raised, words):
    (hosts := Hosts(games.cluster)).count = 2
    with pytest.raises(raised, match=words), hosts.failures_explained():
        raise kind(None, None, "OOM when allocating a tensor")


def test_muon_leaves_heads_and_words_to_adam_unless_the_run_began_otherwise():
    def by_muon(task, **settings):
        learner, *_ = fixed_learner(Config(level_name=task), optimizer="muon", **settings)
        return {x.removeprefix("momentum/") for x in learner.state["optimizer"] if "momentum/" in x}

    for task, name in (
        ("tests.habits:Bandit(actions=18)", "policy_head/linear/kernel"),
        (world("EverySpace"), "encoder/text_torsos/0/embedding/embeddings"),
    ):
        hidden = by_muon(task, value_torso="shared")
        assert hidden and by_muon(task, value_torso="shared", muon_matrices="wide") - hidden == {
            name
        }
    stored = RunFolder(ROOT / "tests/stored_runs/format1/anchor").read_config()
    assert (stored.muon_matrices, stored.muon_step) == ("wide", 0.35)


def test_random_numbers_that_would_part_the_devices_are_refused():
    learner, batch, clock = fixed_learner(method="tests.methods.samples:Perturb")
    learner.hooks._is_replicated = True
    with pytest.raises(MethodError, match="Perturb.*after_update.*stateless"):
        tf.function(learner.update, autograph=False)(batch, 0.1, clock)


def test_the_replay_fits_an_old_sqlites_limit(monkeypatch):
    def old(path):
        (database := opened(path)).setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return database

    opened, random = unroll_file.open_database, np.random.default_rng(0)
    monkeypatch.setattr(unroll_file, "open_database", old)
    with contextlib.closing(Reservoir(Path("replay"), 1500, 8, 0)) as replay:
        for start in (0, 4000, 8000):
            ids = start + np.arange(4000)
            replay.store(entries_of(ids, ids, 0), ids[:, None].view(np.uint8), random)
            with replay.saving(start + 4000):
                pass
        rows = replay.read(np.arange(1500))
    assert sorted(rows.view(np.int64).ravel()) == list(range(10_500, 12_000))


def test_the_tpu_install_has_our_dependencies_and_no_plain_tensorflow():
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    _, *lines = (ROOT / "deploy/tpu-requirements.txt").read_text().splitlines()
    assert {x.replace("[tf]", "") for x in ours} ^ {*lines} == {
        "tensorflow>=2.20,<2.23",
        "tensorflow-tpu==2.20.*",
    }
    assert all(re.search(r",<\d", x) for x in ours if re.match("(keras|numpy|tensorflow)>", x))
