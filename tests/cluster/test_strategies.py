import contextlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Config
from scalable_agent_v2.training.impala.actor import ActingNetwork
from tests.cluster.one_update import METHODS, TOGETHER, updated
from tests.helpers import (
    PAIR,
    ROOT,
    ended,
    finished,
    rows,
    run,
    saved_frames,
    started,
    wait_for,
    world,
)
from tests.pinned import assign_noise, fixed_learner


def update_elsewhere(strategy, file, methods, prefix=(), **variables):
    program = [sys.executable, "-m", "tests.cluster.one_update", strategy, Path(file).absolute()]
    return subprocess.Popen([*prefix, *program, *methods], cwd=ROOT, env=os.environ | variables)


def assert_as_on_one_device(file, methods):
    for method, values in zip(methods, np.load(file).values(), strict=True):
        expected = updated("one_device", method)
        np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5, err_msg=method)


@pytest.mark.parametrize(
    "methods", [[TOGETHER], pytest.param(METHODS, marks=pytest.mark.slow)], ids=["at once", "each"]
)
def test_with_every_method_two_devices_make_the_update_of_one(methods):
    assert update_elsewhere("mirrored", "two.npz", methods).wait() == 0
    assert_as_on_one_device("two.npz", methods)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["TF_CONFIG", "Slurm"])
def test_two_hosts_make_the_update_of_one(hosts, source):
    def variables(index):
        if source == "TF_CONFIG":
            return {source: hosts[index].tf_config}
        step = {"NODELIST": "10.77.0.[1-2]", "NUM_TASKS": "2", "TASKS_PER_NODE": "1(x2)"}
        return {f"SLURM_STEP_{k}": value for k, value in step.items()} | {
            "SLURM_PROCID": f"{index}"
        }

    methods = ["anchor" if source == "TF_CONFIG" else TOGETHER]
    processes = [
        update_elsewhere("multi_worker", f"{index}.npz", methods, host.prefix, **variables(index))
        for index, host in enumerate(hosts)
    ]
    try:
        assert [process.wait(200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    np.testing.assert_array_equal(np.load("0.npz")["arr_0"], np.load("1.npz")["arr_0"])
    assert_as_on_one_device("0.npz", methods)


@pytest.mark.slow
def test_two_hosts_stop_together_fail_together_and_resume_as_one(hosts):
    flags = f"--tasks={','.join(PAIR)}", "--frames_per_task=2000", "--logdir=run"
    flags += "--method=anchor,ewc", "--keep=state"
    flags += "--checkpoint_seconds=1", "--total_environment_frames=1e7", "--strategy=multi_worker"

    @contextlib.contextmanager
    def job():
        before = saved_frames()
        with contextlib.ExitStack() as stack:
            both = [
                stack.enter_context(started(*flags, prefix=h.prefix, TF_CONFIG=h.tf_config))
                for h in hosts
            ]
            wait_for(lambda: saved_frames() > before + 3000, *both)
            yield both

    with job() as (chief, other):
        other.terminate()
        ended(other, 143, 30)
        assert "Saved at frame" in ended(chief, 130, 30)
    with job() as (chief, other):
        other.kill()
        assert chief.wait(150) != 0
    assert Path("run/replay-1.sqlite").exists()
    assert len(list(min(Path("run/kept").glob("state-*")).glob("replay*.sqlite"))) == 2
    finished("--branch_from=run", "--checkpoint=phase:1", "--total_environment_frames=3000")
    finished("--logdir=run", f"--total_environment_frames={saved_frames() + 1000}")
    assert not Path("run/replay-1.sqlite").exists()
    assert rows("evaluation")[-1]["mean_return"] > rows("evaluation")[0]["mean_return"]


@pytest.mark.parametrize(
    "torso",
    [
        "mlp",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("small", "shallow", "nature", "deep")),
    ],
)
def test_xla_agrees_with_the_plain_graph(torso):
    has_everything = torso == "small"  # Text, every other kind of input, and the LSTM.
    settings = {"torso": torso, "method": "clear", "core": "none"}
    if has_everything:
        settings |= {"method": TOGETHER, "core": "lstm", "relative_losses": True}
    side = 36 if torso == "nature" else 20
    task = world(f"EverySpace(side={side})") if torso != "mlp" else world("Aim")
    learner, batch, clock = fixed_learner(Config(level_name="sequential", tasks=task), **settings)
    acting, random = ActingNetwork(learner.plan), np.random.default_rng(0)

    def brighter(field):
        is_picture = field.shape.rank == 5
        return tf.cast(255 * random.random(field.shape), field.dtype) if is_picture else field

    batch = batch._replace(unrolls=(unrolls := tf.nest.map_structure(brighter, batch.unrolls)))
    clock = clock._replace(updates_left=np.int64(1000))  # XLA draws other random numbers.
    step = tf.nest.map_structure(lambda x: x[0, :3], unrolls.env_outputs)
    state = tuple(part[:3] for part in unrolls.agent_state)
    plain = tf.function(learner.gradients, autograph=False)(batch, clock)
    compiled = tf.function(learner.gradients, jit_compile=True, autograph=False)(batch, clock)
    plain = plain, acting.policy.infer(step, state)
    compiled = compiled, tf.function(acting._infer_with_xla)(step, state)
    for ours, theirs in zip(*map(tf.nest.flatten, (plain, compiled)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_whole_update_with_every_method_compiles():
    """EWC draws its actions here, and XLA draws others, so its sums are only compared in size."""
    states = []
    for jit_compile in (False, True):
        learner, batch, clock = fixed_learner(method=TOGETHER, optimizer="rmsprop")
        assign_noise(learner.hooks.state["method/pull_to_start"].values(), 6)
        tf.function(learner.update, jit_compile=jit_compile, autograph=False)(batch, 0.1, clock)
        groups = learner.state | {"policy": learner.policy.named_variables}
        states.append({f"{x}/{k}": v.numpy() for x, own in groups.items() for k, v in own.items()})
    plain, compiled = states
    drawn = [name for name in plain if "fisher_sums" in name]
    assert 0.2 < sum(compiled[x].sum() for x in drawn) / sum(plain[x].sum() for x in drawn) < 5
    for name in (x for x in plain if x not in drawn and "/start/" not in x):
        np.testing.assert_allclose(compiled[name], plain[name], atol=1e-4, err_msg=name)


@pytest.mark.parametrize("agent", ["impala", "dqn"])
def test_mirrored_trains_on_a_machine_with_one_device(agent):
    warmup = {"warmup_frames": 64} if agent == "dqn" else {}
    settings = {"agent": agent, "batch_size": 4, "evaluations_per_phase": 0, **warmup}
    run(None, 256, level_name="CartPole-v1", strategy="mirrored", **settings)
    assert rows("training")[-1]["gradient_norm"] > 0
