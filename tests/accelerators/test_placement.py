"""What would run where. No GPU takes part: logical CPUs stand in, in a process of their own."""

import contextlib
import io
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from flags.main import exit_status
from scalable_agent_v2 import Config, train
from scalable_agent_v2.acting.evaluation import Evaluator
from scalable_agent_v2.cluster import strategies
from scalable_agent_v2.resolve.plans import resolve
from scalable_agent_v2.training.impala import diagnostics
from scalable_agent_v2.training.impala.actor import Actors
from scalable_agent_v2.training.trainer import make_trainer
from tests.accelerators import graphs, stand_ins
from tests.helpers import PAIR, ROOT, rows

ARITHMETIC = (
    "MatMul",
    "Conv2D",
    "L2Loss",
    "ResourceApply",
    "AssignSub",
    "Softmax",
    "Sigmoid",
    "Sum",
)


def elsewhere(function, *arguments):
    program = [sys.executable, "-m", stand_ins.__name__, f"{__name__}:{function.__name__}"]
    paths = os.pathsep.join(map(str, [ROOT, ROOT / "tests/stand_ins"]))
    done = subprocess.run(
        [*program, *arguments],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


def check_placement(tasks, *counts):
    for count in map(int, counts):
        stand_ins.use(count)
        # The original's batch of two fills two GPUs, and no more.
        assert len(strategies.learning_devices(resolve(Config(tasks=tasks)).cluster)) in (2, count)
        plan = resolve(Config(tasks=tasks, batch_size=4 if tasks == "dmlab" else None))
        policy = plan.make_policy()
        agent = make_trainer(plan, policy, stop := threading.Event())
        with (
            contextlib.closing(Actors(plan, agent.acting, stop)) as actors,
            contextlib.closing(Evaluator(plan, plan.options, policy, stop)) as evaluator,
        ):
            (inference,) = actors._infer._server._function._list_all_concrete_functions()
            check_graphs(
                plan, count, agent._learn.graph, actors._stage._unroll.graph, inference.graph
            )
            loops = [
                x
                for x in graphs.placed_ops(evaluator._episodes._play_out.graph)
                if "While" in x.op.type
            ]
            assert loops[0].device == graphs.HOST


def check_graphs(plan, count, update, unroll, inference):
    assert {
        x.device
        for x in graphs.placed_ops(unroll)
        if x.op.type not in ("Placeholder", "Identity", "NoOp")
    } == {graphs.HOST}
    gpus = {f"CPU:{index + 1}" for index in range(count)}
    for graph, used in ((update, gpus), (inference, {"CPU:1"})):
        ops = list(graphs.placed_ops(graph))
        plain = [x for x in ops if not x.is_compiled]
        assert not {
            x.op.type for x in plain if x.device in gpus and not graphs.has_gpu_kernel(x.op)
        }
        assert not {x.op.type for x in plain if x.op.type.startswith(ARITHMETIC)}
        assert {x.device for x in ops if x.op.type == "MatMul"} == used
    (image,) = (each for each in plan.spec.inputs if each.kind == "image")
    frames = np.prod([plan.config.batch_size, plan.config.unroll_length + 1, *image.shape])
    source = strategies.device_for_batches(plan.cluster)  # A batch that is there has crossed once.
    crossing = graphs.frames_crossing(update, source[-5:] if source else graphs.HOST)
    assert crossing + frames * bool(source) == frames


@pytest.mark.slow
def test_the_default_sequence_on_one_and_on_four_gpus():
    elsewhere(check_placement, "minatar", "1", "4")


@pytest.mark.slow
def test_deepmind_labs_preset_on_one_and_on_four_gpus():
    elsewhere(check_placement, "dmlab", "1", "4")


def train_compiled(count):
    stand_ins.use(count := int(count))
    diagnostics.PERIOD = 100
    settings = {"learning_rate": 0.01, "unroll_length": 4, "reward_scale": 1, "entropy_cost": 0.05}
    settings |= {"frames_per_task": 12_000, "total_environment_frames": 13_000}
    settings |= {"method": "anchor,ewc", "evaluations_per_phase": 1}
    summary = train(Config(tasks=PAIR, logdir="run", **settings))
    assert summary["devices"] == [f"CPU:{index + 1}" for index in range(count)]
    assert summary["tasks"][PAIR[0]]["peak_return"] > 0.9
    (measured, *_) = (row for row in rows("training") if "gradient_agreement" in row)
    assert measured["fresh/gradient_norm"] > 0 < measured["replayed/gradient_norm"]


@pytest.mark.slow
@pytest.mark.parametrize("count", ["1", "2"])
def test_the_compiled_path_learns_with_the_default_method(count):
    elsewhere(train_compiled, count)


def check_mode_with_a_fault():
    from scalable_agent_v2.networks import optimizers

    def said(status):
        with contextlib.redirect_stdout(output := io.StringIO()):
            assert exit_status(["--mode=check", f"--tasks={PAIR[0]}", "--method=clear"]) == status
        return output.getvalue()

    def twice_as_far_on_a_gpu(self, gradients, rate):
        apply(self, gradients, rate * (2 if tf.__internal__.get_enclosing_xla_context() else 1))

    stand_ins.use(1)
    assert "Verdict: PASS on CPU:1 in float32" in said(0)
    apply, optimizers.Adam.apply = optimizers.Adam.apply, twice_as_far_on_a_gpu
    assert "Verdict: FAIL on CPU:1 in float32: weights' change is off by" in said(1)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_check_mode_passes_a_right_device_and_fails_a_wrong_one():
    elsewhere(check_mode_with_a_fault)
