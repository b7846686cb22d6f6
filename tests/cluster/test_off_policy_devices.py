"""DQN, TD3 and SAC under --strategy=mirrored."""

from pathlib import Path

import numpy as np
import pytest

from scalable_agent_v2.storage.folder import RunFolder
from tests.helpers import PAIR, ROOT, finished, weights, world

pytestmark = pytest.mark.slow


def train(*flags):
    finished(*flags, program=ROOT / "tests/cluster/on_two_cpus.py", PYTHONPATH=str(ROOT))


def test_dqn_ends_with_the_weights_and_the_priorities_of_one_device():
    flags = "--agent=dqn", f"--tasks={','.join(PAIR)}", "--frames_per_task=128", "--batch_size=8"
    flags += "--warmup_frames=64", "--replay=proportional", "--method=agem,l2"
    flags += "--evaluations_per_phase=0", "--optimizer=rmsprop", "--learning_rate=0.02"
    for strategy in ("one_device", "mirrored"):
        train(*flags, f"--strategy={strategy}", f"--logdir={strategy}")
    one, two = weights("one_device"), weights("mirrored")
    assert len(RunFolder(Path("mirrored")).read_summary()["devices"]) == 2
    for name in one.keys() - {"replay/npz"}:
        np.testing.assert_allclose(two[name], one[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("agent", ["sac", "td3"])
def test_it_learns_and_resumes_on_two_devices(agent):
    """Always the middle of the range would earn -1.5."""
    flags = f"--agent={agent}", f"--level_name={world('Aim')}", "--logdir=run"
    flags += "--strategy=mirrored", "--warmup_frames=100", "--batch_size=32", "--hidden_size=32"
    flags += "--learning_rate=0.005", "--evaluations_per_phase=1"
    for frames in (1500, 1532):
        train(*flags, f"--total_environment_frames={frames}")
        summary = RunFolder(Path("run")).read_summary()
        assert summary["tasks"][world("Aim")]["final_return"] > -0.4
        assert len(summary["devices"]) == 2
