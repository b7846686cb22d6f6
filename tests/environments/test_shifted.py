import numpy as np
import pytest

from scalable_agent_v2 import Config, train
from scalable_agent_v2.environments.suites import SUITES
from scalable_agent_v2.environments.tasks import EnvironmentOptions, find_task
from scalable_agent_v2.errors import ConfigError
from scalable_agent_v2.resolve.plans import make_plan, resolve


def offset(name, options, episode=1):
    def first_steps(name):
        game = (task := find_task(name)).adapter.make(task, options)
        return np.array([game.reset(seed=episode)[0], game.step(1)[0]])

    return first_steps(name) - first_steps("CartPole-v1")


def test_each_shifted_task_adds_a_fixed_offset_that_nothing_undoes():
    offsets = np.array(
        [[offset(name, EnvironmentOptions(), x) for x in (1, 2)] for name in SUITES["shifted"]]
    )
    assert np.ptp(offsets, axis=(1, 2)).max() < 1e-5 and not offsets[0].any()
    assert offsets[1:].std() == pytest.approx(2, rel=0.3) and len(np.unique(offsets[:, 0, 0])) == 37
    run = resolve(Config(tasks="shifted", agent="ppo")).config
    assert (run.total_environment_frames, run.activation) == (1_600_000, "tanh")
    assert not run.normalize_observations and not run.rescale_tasks


def test_the_runs_seed_draws_the_offsets_and_a_stored_run_keeps_them(tmp_path):
    name, folder = "shifted/CartPole-v1(shift=1)", str(tmp_path / "run")
    given = Config(agent="ppo", tasks={"moved": "Shifted / cartpole-v1(shift=1)"}, seed=7)
    train(given.changed(total_environment_frames=512, keep="state", logdir=folder))
    stored = offset(name, make_plan(Config(logdir=folder), learns=False).options)
    assert (stored == offset(name, resolve(given).options)).all()
    assert (stored != offset(name, resolve(given.changed(seed=8)).options)).all()
    with pytest.raises(ConfigError, match="A branch keeps the tasks.*seed"):
        resolve(Config(branch_from=folder, seed=8, total_environment_frames=1024))
