"""Each update lowers to StableHLO, and XLA has a GPU kernel for every op of it.

TensorFlow lowers for a device that is absent only what has no variables. Its ordinary build has no
kernels for a TPU, so it lowers nothing for one.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from scalable_agent_v2 import Config
from scalable_agent_v2.backend import devices
from scalable_agent_v2.methods.loading import BUILT_IN
from scalable_agent_v2.networks.layers import Instruction
from tests.accelerators import graphs
from tests.cluster.one_update import TOGETHER
from tests.helpers import ROOT, world
from tests.pinned import fixed_learner

EVERYTHING = Config(level_name="sequential", tasks=world("EverySpace(side=20)"), core="lstm")


def compiled(function, arguments):
    flat = list(map(tf.convert_to_tensor, tf.nest.flatten(arguments)))
    return devices.compiled(lambda *x: function(*tf.nest.pack_sequence_as(arguments, x))), flat


def assert_lowers(function, arguments):
    function, flat = compiled(function, arguments)
    assert "stablehlo.dot" in function.experimental_get_compiler_ir(*flat)(stage="stablehlo")
    ops = graphs.placed_ops(function.get_concrete_function(*flat).graph)
    assert not {x.op.type for x in ops if not graphs.has_gpu_kernel(x.op, ["XLA_GPU_JIT"])}


def assert_lowers_for_a_gpu_with_constant_weights(function, arguments):
    function, flat = compiled(function, arguments)
    traced = function.get_concrete_function(*flat)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    lower = devices.compiled(frozen).experimental_get_compiler_ir(
        *map(tf.TensorSpec.from_tensor, flat)
    )
    assert "stablehlo.dot" in lower(stage="stablehlo", platform_name="GPU")


@pytest.mark.parametrize(
    "given, settings",
    [
        (None, {"method": TOGETHER, "optimizer": "muon"}),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (Config(tasks="minatar"), {"precision": "bfloat16"}),
                (EVERYTHING, {"torso": "deep", "optimizer": "rmsprop"}),
                (None, {"agent": "a2c", "method": "ewc"}),
                (None, {"agent": "ppo", "method": "l2"}),
                *((None, {"method": name}) for name in ("none", *BUILT_IN)),
            ]
        ),
    ],
)
def test_an_actor_critics_update_lowers(given, settings):
    learner, batch, clock = fixed_learner(given, **settings)
    assert_lowers(learner.update, (batch, np.float32(0.1), clock))
    config = learner.plan.config  # TensorFlow cannot freeze the gradient of its loops.
    if config.core != "lstm" and "mas" not in config.method and config.task_aware != "masks":
        assert_lowers_for_a_gpu_with_constant_weights(learner.gradients, (batch, clock))


@pytest.mark.parametrize("agent, task", [("dqn", "Match"), ("td3", "Aim"), ("sac", "Aim")])
def test_the_updates_of_the_off_policy_agents_lower(agent, task):
    learner, batch, clock = fixed_learner(
        Config(level_name=world(task)), agent=agent, method="clear"
    )
    assert_lowers(learner.update, (batch, np.float32(0.1), clock))


def test_compiled_text_is_read_only_as_far_as_its_last_word():
    torso, words = Instruction(), tf.pad([[5, 7], [9, 0]], [[0, 0], [0, 62]])
    expected = torso(words)
    steps = tf.Variable(0)
    step = torso.lstm.step

    def counted(*arguments):
        steps.assign_add(1)
        return step(*arguments)

    torso.lstm.step = counted
    read = devices.compiled(torso)
    np.testing.assert_allclose(read(words), expected, atol=1e-6)
    assert not read(0 * words).numpy().any() and steps == 2


@pytest.mark.slow
def test_jax_alone_runs_the_compiled_programs():
    subprocess.run([sys.executable, "-m", "venv", "jax"], check=True)
    subprocess.run(["jax/bin/pip", "install", "--quiet", "jax>=0.7"], check=True)
    folder = Path("programs").absolute()
    subprocess.run([sys.executable, "-m", "benchmarks.stablehlo", folder], cwd=ROOT, check=True)
    # JAX accepts MHLO's ops on a CPU, but not on a GPU.
    assert not [x.name for x in folder.glob("*.mlir") if re.search(r'= "?mhlo\.', x.read_text())]
    command = "jax/bin/python", ROOT / "benchmarks/run_stablehlo.py", folder
    print(
        said := subprocess.check_output(
            command, env=os.environ | {"JAX_PLATFORMS": "cpu"}, text=True
        )
    )
    errors = [float(x) for x in re.findall(r"largest error (\S+),", said)]
    assert len(errors) == 6 and all(error < 0.05 for error in errors)
