"""Every baseline goes on after kill -9, in the middle of a phase and at a boundary."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from scalable_agent_v2 import Method
from tests.helpers import ROOT, finished, rows, weights

pytestmark = pytest.mark.slow
FLAGS = (
    "--tasks=tests.worlds:Clockwork,tests.worlds:Clockwork(variant=1)",
    "--frames_per_task=320",
    "--total_environment_frames=960",
    "--unroll_length=4",
    "--environments_per_actor=8",
    "--checkpoint_seconds=1e-9",
    "--evaluations_per_phase=1",
    "--deterministic",
)
PLASTIC = "l2_init,shrink_and_perturb(period=7),redo(period=3,threshold=0.9),reset(layers=heads)"
PLASTIC += ",continual_backprop(maturity=2,replacement_rate=0.01),c_chain(window=20),si"


def die_once(marker):
    if not Path(marker).exists():
        Path(marker).touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Killer(Method):
    """It strikes after all other methods have had their turn. It counts the boundaries."""

    told = "boundaries"

    def build(self, learner):
        self.boundaries = tf.Variable(0)

    def after_update(self, statistics, clock):
        tf.numpy_function(
            lambda frames: frames == 608 and die_once("late") or [], [clock.frames], []
        )

    def end_phase(self, clock):
        self.boundaries.assign_add(1)
        die_once("boundary")


def killed_twice(method, *more):
    flags = *FLAGS, f"--method={method},tests.methods.test_kills:Killer", *more
    for status in (-9, -9, 0):
        finished(*flags, "--logdir=run", status=status, PYTHONPATH=str(ROOT))
    assert weights()["method/killer/boundaries"] == 2
    assert [row["frames"] for row in rows("evaluation")[::2]] == [0, 320, 640, 960]
    return flags


@pytest.mark.parametrize(
    "method", [f"l2,mas,ewc,{PLASTIC}", "packnet,ewc_per_task", "progress_and_compress", "modules"]
)
def test_without_replay_a_run_ends_as_if_nothing_had_happened(method):
    """A2C has no unrolls under way at a checkpoint, so it can be equal to the bit."""
    flags = killed_twice(method, "--agent=a2c")
    finished(*flags, "--logdir=whole", PYTHONPATH=str(ROOT))
    np.testing.assert_equal(weights(), weights("whole"))


@pytest.mark.parametrize("method", ["clonex({}),keep_recent", "agem({}),keep_rewarded"])
def test_with_replay_it_keeps_its_memory_of_the_first_task(method):
    killed_twice(method.format("replay_capacity_frames=960"), "--batch_size=8", "--num_actors=1")
    assert list(rows("training")[-1]["replay_shares"].values()) == pytest.approx(
        [2 / 3, 1 / 3], 0.1
    )
    assert "clonex" not in method or weights()["method/clonex/task"] == 0
